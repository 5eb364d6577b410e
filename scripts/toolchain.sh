#!/usr/bin/env bash
# Prints the folder of the named conda-forge toolchain, after fetching it into .cache/ if need be.
set -euo pipefail
cd "$(dirname "$0")/.."

case ${1:-} in
  gcc-x64) spec=(gxx_impl_linux-64=14 sysroot_linux-64=2.17) ;;
  gcc-arm64) spec=(gxx_impl_linux-aarch64=14 sysroot_linux-aarch64=2.17) ;;
  node-2[024]) spec=("nodejs=${1#node-}") ;;
  node-windows) spec=(--platform win-64 --no-deps nodejs=20) ;;
  cuda-headers) spec=(--no-deps cuda-{cudart-dev,crt-dev,cccl}_linux-64=13.0) ;;
  onnxruntime-cuda)
    export CONDA_OVERRIDE_CUDA=12.9
    spec=(--no-deps 'onnxruntime-cpp=1.26.0=*_cuda129' cuda-{cudart-dev,crt-dev}_linux-64=12.9 libstdcxx libgcc) ;;
  libtorch)
    export CONDA_OVERRIDE_CUDA=13.0
    spec=(--no-deps libtorch=2.10.0=cuda130_mkl_hb2e6204_303 libprotobuf=6.33.5 libabseil=20260107 fmt=12.1 libzlib
      sleef=3.9 llvm-openmp libstdcxx libgcc libgomp) ;;
  libtorch-newest) spec=(--no-deps 'libtorch=2.14.1=cpu_*' fmt=12.1) ;; # its headers include CUDA's
  pytorch)
    export CONDA_OVERRIDE_CUDA=12.9
    spec=(--no-deps {pytorch,libtorch}'=2.10.0=cuda129_mkl_*_303' libprotobuf=6.33.5 libabseil=20260107 fmt=12.1 libzlib
      sleef=3.9 llvm-openmp libuv libstdcxx libgcc libgomp cuda-{cudart-dev,crt-dev,cccl}_linux-64=12.9 python=3.13) ;;
  python) spec=(python=3.13 ruff=0.16 mypy=1.20 filelock fsspec jinja2 networkx sympy typing_extensions) ;;
  actionlint) spec=(actionlint) ;;
  *) echo "There is no toolchain named '${1:-}'" >&2 && exit 2 ;;
esac

prefix=$PWD/.cache/toolchains/$1
# Written last, so that an interrupted or outdated install is made again.
if [ "$(cat "$prefix/.spec" 2>/dev/null)" != "${spec[*]}" ]; then
  command -v micromamba >/dev/null || { echo "Install micromamba, which fetches $1 from conda-forge" >&2; exit 1; }
  echo "Fetching $1 from conda-forge" >&2
  rm -rf "$prefix"
  micromamba create --yes --quiet --root-prefix "$PWD/.cache/toolchains/mamba" \
    --prefix "$prefix" --override-channels --channel conda-forge "${spec[@]}" >&2
  echo "${spec[*]}" >"$prefix/.spec"
fi
echo "$prefix"
