#!/usr/bin/env bash
# The tarball $1 installs and runs with no scripts and no compiler, on each supported Node.
tarball=$(realpath "$1")
source "$(dirname "$0")/common.sh"

for major in 20 22 24; do
  say "The tarball on Node $major"
  rm -rf node_modules package-lock.json
  path=$(bare_path "$major")
  # npm finds its global settings next to the Node that runs it.
  settings=$(npm config get globalconfig)
  npm() { PATH=$path command npm --globalconfig "$settings" "$@"; }
  install_project --ignore-scripts "$tarball"
  unset -f npm
  # One run reads every bundled workload; the others needn't.
  if [ "$major" = 20 ]; then workloads=(); else workloads=(resnet); fi
  use_package "$major" prebuilds/linux-x64 "${workloads[@]}"
done

say 'The install script leaves a matching prebuild alone'
PATH=$path npm rebuild cuda-allocator --foreground-scripts | tee rebuild.txt
grep -q scripts/install.js rebuild.txt || fail 'npm did not run the install script'
[ ! -e node_modules/cuda-allocator/build ] || fail 'The install script compiled, although a prebuild matches'

say 'A failed load says what was looked for and what to do'
if LIBC=musl node by-import.mjs 2>error.txt; then fail 'A glibc binary was chosen for musl'; fi
prebuilds=$work/node_modules/cuda-allocator/prebuilds
for text in libc=musl "$prebuilds" "$(ls -m "$prebuilds")" 'npm rebuild'; do
  grep -qF "$text" error.txt || fail "The error lacks '$text': $(cat error.txt)"
done
