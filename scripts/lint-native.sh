#!/usr/bin/env bash
# Checks the format of all C++ and runs clang-tidy over it. With --fix, only formats.
set -euo pipefail
cd "$(dirname "$0")/.."

tool() { command -v "$1-19" || command -v "$1" || { echo "$1 19 is not installed" >&2; exit 1; }; }
mapfile -t files < <(git ls-files --cached --others --exclude-standard '*.cpp' '*.cc' '*.h' '*.c' '*.cu' ':!native/kernels/kernels_ptx.h')
[ "${#files[@]}" -gt 0 ] || { echo 'git listed no C++ files' >&2; exit 1; }

if [ "${1:-}" = --fix ]; then exec "$(tool clang-format)" -i "${files[@]}"; fi
"$(tool clang-format)" --dry-run --Werror "${files[@]}"

[ -f out/compile_commands.json ] || npm run --silent build:native
node -p "require('./out/compile_commands.json').map((entry) => entry.file).join('\n')" | sort -u |
  xargs -d '\n' -P "$(nproc)" -n 4 "$(tool clang-tidy)" -p out --quiet 2> >(grep -v 'warnings\? generated' >&2)

# These need NVIDIA's headers, and peer_torch.cpp PyTorch's too, so CMake does not know them.
cuda=${CUDA_HOME:-/usr/local/cuda}/include torch=${PEERS_CACHE:-.cache/peers}/torch/include
peers=(test/peers/{counting_runtime,peer_cub}.cpp)
[ -d "$cuda/cccl" ] || cuda=$(bash scripts/toolchain.sh cuda-headers)/targets/x86_64-linux/include
if [ -d "$torch" ]; then
  peers+=(test/peers/peer_torch.cpp)
else
  echo "Not linting test/peers/peer_torch.cpp: npm run bench:peers fetches the 2 GB of PyTorch that it needs"
fi
"$(tool clang-tidy)" --quiet "${peers[@]}" -- -std=c++17 -isystem "$cuda" -isystem "$cuda/cccl" -isystem "$torch"
