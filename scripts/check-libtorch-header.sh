#!/usr/bin/env bash
# Compiles cuda_allocator_torch.h against the newest libtorch's headers. conda-forge has that only for the CPU, so
# nothing can be linked or run.
set -euo pipefail
cd "$(dirname "$0")/.."

torch=$(bash scripts/toolchain.sh libtorch-newest)/include
cuda=$(bash scripts/toolchain.sh cuda-headers)/targets/x86_64-linux/include
"${CXX:-g++}" -std=c++20 -fsyntax-only -Wall -Wextra -Werror -DC10_CUDA_NO_CMAKE_CONFIGURE_FILE \
  -I native/include -isystem "$torch" -isystem "$cuda" scripts/gpu-check/python/install_pool.cc
echo "cuda_allocator_torch.h compiles against $torch"
