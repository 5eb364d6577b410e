#!/usr/bin/env bash
# Runs the native stress, and the addon in Node, under ThreadSanitizer.
set -euo pipefail
cd "$(dirname "$0")/../.."

bash scripts/install-tools.sh clang-19 libclang-rt-19-dev
out=$PWD/out-tsan
cmake -S . -B "$out" --log-level=WARNING -DCMAKE_CXX_COMPILER=clang++-19 -DINSTRUMENT='-fsanitize=thread -O1 -gline-tables-only' \
  -DCMAKE_JS_INC="$PWD/node_modules/node-api-headers/include;$PWD/node_modules/node-addon-api" \
  -DADDON_FOLDER="$out/build/Release" >/dev/null
cmake --build "$out" --target stress cuda_allocator sim_nvml --parallel "$(nproc)" >/dev/null

export TSAN_OPTIONS=halt_on_error=1
"$out/test/native/stress" "${1:-1500}" "${2:-1}"

# Node and ONNX Runtime are not instrumented, so what they do among themselves would look like races.
TSAN_OPTIONS+=:ignore_noninstrumented_modules=1:report_thread_leaks=0:report_signal_unsafe=0
LD_PRELOAD=$(clang-19 -print-file-name="libclang_rt.tsan-$(uname -m).so") CUDA_ALLOCATOR_PREBUILD=$out SIM_DIR=$out/sim \
  node test/threads/under-sanitizer.js
