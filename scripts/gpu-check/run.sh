#!/usr/bin/env bash
# Checks the allocator on this machine's first GPU, and writes the results to a folder: bash run.sh FOLDER [PART...] [--minutes N]
# It only unpacks Node and the package, for main.js. It needs bash, coreutils, tar and gzip, and xz if node.xz is here.
set -euo pipefail

bundle=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
package=$work/node_modules/cuda-allocator
if [ -e "$bundle/node.gz" ]; then gzip -dc "$bundle/node.gz"; else xz -dc "$bundle/node.xz"; fi >"$work/node"
chmod +x "$work/node"
cp -R "$bundle"/{examples,node_modules,scripts,test} "$work"
mkdir "$package"
tar -xzf "$bundle/package.tgz" -C "$package" --strip-components=1 --no-same-owner

# Results must not depend on the caller's settings, nor come from the host backend unnoticed.
unset NODE_OPTIONS "${!CUDA_ALLOCATOR_@}"
export CUDA_ALLOCATOR_BACKEND=cuda
ulimit -c 0 # a probe may crash

# In the background, as bash acts on a signal only between commands. Whatever ends the run, it then prints its table.
"$work/node" "$work/scripts/gpu-check/main.js" "$@" &
trap 'kill $!; wait $!; exit 1' HUP INT TERM
wait $!
