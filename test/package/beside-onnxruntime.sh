#!/usr/bin/env bash
# The tarball $1 installs into a project that has an onnxruntime-node too old for attach(), and leaves that as it is.
tarball=$(realpath "$1")
source "$(dirname "$0")/common.sh"
installed() { node -p "require('onnxruntime-node/package.json').version"; }

install_project --ignore-scripts onnxruntime-node@1.21.0
# With a peer dependency on a later version, npm would upgrade the first range silently and refuse the second.
for range in ^1.21.0 1.21.0; do
  say "Beside onnxruntime-node $range"
  npm pkg set "dependencies.onnxruntime-node=$range"
  npm install --no-audit --no-fund --prefer-offline --ignore-scripts "$tarball"
  [ "$(installed)" = 1.21.0 ] || fail "onnxruntime-node became $(installed)"
  npm ls --all >/dev/null
  CUDA_ALLOCATOR_BACKEND=host node by-import.mjs

  if node -e "require('cuda-allocator/onnxruntime').attach(require('onnxruntime-node'))" 2>error.txt; then
    fail 'attach() took onnxruntime-node 1.21'
  fi
  grep -q "RangeError.*1\.23.*'1\.21\.0'" error.txt || fail "The error lacks the versions: $(cat error.txt)"
  npm uninstall --no-audit --no-fund --prefer-offline --ignore-scripts cuda-allocator
done
