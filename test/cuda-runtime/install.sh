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

out=out/cuda-runtime source=test/cuda-runtime
[ ! -e $out/built ] || [ -n "$(find $source/*.{cc,h} $source/install.sh "$provider" -newer $out/built)" ] || exit 0
mkdir -p $out
ln -sf "$conda"/lib/lib{stdc++.so.6,gcc_s.so.1} $out # the provider needs newer ones than Debian's
nm --dynamic --undefined-only "$provider" >$out/imports

# Builds library $1. What the provider imports from it, and the remaining arguments do not define, has the body $2.
library() {
  { echo '#include <stdio.h>' && echo '#include <stdlib.h>' &&
    sed -n "s/.* U \(.*\)@$1\$/__attribute__((weak)) int \1(void) { $2 }/p" $out/imports; } >"$out/$1.c"
  # The provider asks for symbols versioned by soname, which --default-symver gives.
  "${CXX:-g++}" -shared -fPIC -O1 -Wall -Wextra -x c "$out/$1.c" -x none "${@:3}" -o "$out/$1" \
    "-Wl,-soname,$1,--default-symver,-z,nodelete"
}
for name in runtime kernels cublas; do
  "${CXX:-g++}" -std=c++20 -fPIC -O1 -Wall -Wextra -isystem "$conda/targets/x86_64-linux/include" \
    -c $source/$name.cc -o $out/$name.o
done
library libcudart.so.12 'fprintf(stderr, "simulated runtime: %s is not simulated\\n", __func__); abort();' \
  $out/{runtime,kernels}.o out/sim/libcuda.so.1
library libcublas.so.12 'return 0;' $out/cublas.o $out/libcudart.so.12
for name in libcublasLt.so.12 libcudnn.so.9 libcufft.so.11; do library $name 'return 0;'; done
touch $out/built
