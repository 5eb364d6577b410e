#!/usr/bin/env bash
# A second addon compiles against the header in the tarball $1, and uses the prebuilt binary's pools.
tarball=$(realpath "$1")
source "$(dirname "$0")/common.sh"

install_project --ignore-scripts "$tarball"
cp "$here"/addon/* .
"$root/node_modules/.bin/node-gyp" rebuild --loglevel error --nodedir "$(toolchain node-20)"
node use.cjs

for binary in node_modules/cuda-allocator/prebuilds/*/*.node; do
  if [[ $binary == *win32* ]]; then objdump -p "$binary"; else readelf --wide --dyn-syms "$binary"; fi >symbols.txt
  grep -q ' cuda_allocator_get_api$' symbols.txt || fail "$binary does not export cuda_allocator_get_api"
done
