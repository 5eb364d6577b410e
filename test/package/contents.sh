#!/usr/bin/env bash
# The tarball $1 is small and complete, and its binaries ask nothing more of a system than the docs say.
tarball=$(realpath "$1")
source "$(dirname "$0")/common.sh"

size=$(stat -c %s "$tarball")
say "The tarball has $size bytes"
[ "$size" -lt 5000000 ] || fail 'It must stay under 5 MB'
tar -xf "$tarball"
cd package
ls binding.gyp LICENSE scripts/install.js dist/cli/report/page.js >/dev/null
diff <(cd "$root" && find native -type f | sort) <(find native -type f | sort) || fail 'Sources or headers are missing'

say 'Links stay inside the package'
# Each argument is a Markdown file, or a folder of them.
node "$here/links.cjs" README.md CHANGELOG.md docs

for binary in prebuilds/linux-*/cuda-allocator.glibc.node; do
  say "$binary"
  readelf --wide --dynamic --version-info --dyn-syms "$binary" >elf.txt
  newest=$(grep -o 'GLIBC_[0-9.]*' elf.txt | sort -V | tail -1)
  [ "$(printf '%s\n' "$newest" GLIBC_2.17 | sort -V | tail -1)" = GLIBC_2.17 ] || fail "It needs $newest"
  if grep -E '\((RPATH|RUNPATH)\)' elf.txt; then fail 'It has a search path'; fi
  if grep NEEDED elf.txt | grep -vE '\[(lib(c|m|dl|rt|pthread)\.so|ld-linux)'; then fail 'It links to more than glibc'; fi
  if grep ' __cxa_throw' elf.txt; then fail 'Its C++ runtime is not private'; fi
done

[ -d prebuilds/win32-x64 ] || exit 0 # only the release check builds it, and emulated.sh fails without it
say prebuilds/win32-x64/cuda-allocator.node
objdump -p prebuilds/win32-x64/cuda-allocator.node | grep 'DLL Name' >imports.txt
if grep -viE ' (kernel32|msvcrt)\.dll' imports.txt; then fail 'It imports more than Windows itself'; fi
