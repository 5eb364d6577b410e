#!/usr/bin/env bash
# Runs the GCC command in its arguments with precompiled.h, which gyp's makefiles can't do outside macOS.
# The header is compiled here, on first use, because GCC accepts it only under the very same flags.
set -euo pipefail
[[ " $* " == *" -c "* ]] || exec "$@"

# No other build compiles this target's side of an #if, so precompiled.h must not hide a missing include there.
for argument; do
  if [[ $argument == *.cpp ]] && grep -qE '^\s*#\s*if' "$argument"; then exec "$@"; fi
done

compiler=$1
shift
flags=()
for argument; do
  case $argument in -o | -c | -MMD | -MF | *.o | *.d.raw | *.cpp) ;; *) flags+=("$argument") ;; esac
done

(
  flock 9
  if [ ! -f precompiled.h.gch ]; then
    cp "$(dirname "$0")/precompiled.h" .
    "$compiler" "${flags[@]}" -x c++-header precompiled.h -o precompiled.h.gch
  fi
) 9>precompiled.lock
exec "$compiler" -Winvalid-pch -include ./precompiled.h "$@"
