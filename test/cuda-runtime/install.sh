#!/usr/bin/env bash
# Puts an onnxruntime-node with the real CUDA provider into .cache/, and builds the libraries that the provider links to
# into out/cuda-runtime. Needs g++, binutils, micromamba and a built simulated driver.
set -euo pipefail
cd "$(dirname "$0")/../.."

conda=$(bash scripts/toolchain.sh onnxruntime-cuda)
provider=$conda/lib/libonnxruntime_providers_cuda.so
project=$PWD/.cache/onnxruntime-cuda
addon=$project/node_modules/onnxruntime-node/bin/napi-v6/linux/x64

if [ ! "$addon/${provider##*/}" -ef "$provider" ]; then
  version=$(basename "$conda"/lib/libonnxruntime.so.1.*)
  rm -rf "$project" && mkdir -p "$project"
  npm install --prefix "$project" --ignore-scripts --no-audit --no-fund --silent "onnxruntime-node@${version#*.so.}" >&2
  ln -f "$conda"/lib/libonnxruntime{.so.1,_providers_shared.so} "$provider" "$addon"
fi

out=out/cuda-runtime
. test/cuda-runtime/libraries.sh
stale "$provider" || exit 0
begin "$conda" "$provider"
runtime libcudart.so.12 "$conda"
compile cublas "$conda"
library libcublas.so.12 'return 0;' $out/cublas.o $out/libcudart.so.12
compile cudnn "$conda"
library libcudnn.so.9 'return 0;' $out/cudnn.o
for name in libcublasLt.so.12 libcufft.so.11; do library $name 'return 0;'; done
touch $out/built
