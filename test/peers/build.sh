#!/usr/bin/env bash
# Builds the peers into the folder given, which needs 2 GB. Needs g++ and micromamba.
set -euo pipefail
cache=$(realpath -m "${1:?a folder to build in}")
torch=$cache/torch bin=$cache/bin
cd "$(dirname "$0")"
mkdir -p "$bin"

conda() { MAMBA_ROOT_PREFIX=$cache/mamba micromamba create -yq -p "$1" -c conda-forge --no-deps "${@:2}"; }
[ -e "$torch/lib/libc10_cuda.so" ] || conda "$torch" libtorch=2.10.0=cuda130_mkl_hb2e6204_303 libstdcxx libgcc fmt=12.1

include=${CUDA_HOME:-/usr/local/cuda}/include
if [ ! -e "$include/cccl/cub" ]; then
  include=$cache/cuda/targets/x86_64-linux/include
  [ -e "$include/cuda.h" ] || conda "$cache/cuda" cuda-{cudart-dev,crt-dev,cccl}_linux-64=13.0
fi

cxx() { g++ -std=c++17 -O2 -DNDEBUG -pthread -Wall -isystem "$include" -isystem "$include/cccl" "$@"; }
stale() { [ ! -e "$1" ] || [ -n "$(find . ../../native/backend/cost_model.h -type f -newer "$1")" ]; }
stale "$bin/peer_torch" || exit 0

# libc10_cuda.so asks for symbols versioned libcudart.so.13, which --default-symver gives.
cxx -shared -fPIC counting_runtime.cpp -Wl,-soname,libcudart.so.13,--default-symver -o "$bin/libcudart.so.13"
ln -sf libcudart.so.13 "$bin/libnvidia-ml.so.1"
cxx -c measure.cpp -o "$bin/measure.o"
# RPATH, not RUNPATH: it beats LD_LIBRARY_PATH and also covers PyTorch's dlopen of NVML.
link=("$bin/measure.o" "$bin/libcudart.so.13" "-Wl,--disable-new-dtags,-rpath,\$ORIGIN")
cxx peer_cub.cpp "${link[@]}" -o "$bin/peer_cub"
cxx peer_torch.cpp -isystem "$torch/include" "${link[@]}" -L"$torch/lib" -lc10_cuda -lc10 \
  "-Wl,-rpath,\$ORIGIN/../torch/lib" -o "$bin/peer_torch"
