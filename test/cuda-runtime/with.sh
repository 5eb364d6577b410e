#!/usr/bin/env bash
# Runs a command where ONNX Runtime's real CUDA provider works, over the simulated runtime and driver.
# ORT_WITH_CUDA is the onnxruntime-node to load.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
bash "$root/test/cuda-runtime/install.sh"
export LD_LIBRARY_PATH=$root/out/cuda-runtime:$root/out/sim
export ORT_WITH_CUDA=$root/.cache/onnxruntime-cuda/node_modules/onnxruntime-node
exec "$@"
