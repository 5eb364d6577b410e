#!/usr/bin/env bash
# Runs the native programs, the fuzzer and the addon's suites under AddressSanitizer and UndefinedBehaviorSanitizer,
# and checks how many of the core's lines they reached. --long adds the sweep of driver faults, and fuzzes for longer.
set -euo pipefail
cd "$(dirname "$0")/../.."

suites=(
  test/{buffers,pools,streams}/*.test.mjs
  test/conformance/simulated.test.mjs
  test/fuzz/api.test.mjs
  # Not c-graphs: its refusals unwind on koffi's own stack, which AddressSanitizer then takes for corrupt.
  test/integrations/c-api.test.mjs
  test/lifetime/{handed-out,loops,pressure,scope,shutdown,workers}.test.mjs
  test/observe/{observing,record,snapshot}.test.mjs
)
runs=300
if [ "${1:-}" = --long ]; then suites+=(test/driver/faults.test.mjs) && runs=3000; fi
# vitest ignores a path that matches no file.
for suite in "${suites[@]}"; do
  [ -f "$suite" ] || { echo "No test file matches $suite" >&2; exit 1; }
done

bash scripts/sanitize/build.sh
npm run --silent build:js

out=$PWD/out-asan
rm -rf "$out/profiles"
export LLVM_PROFILE_FILE=$out/profiles/%p-%m%c.profraw UBSAN_OPTIONS=print_stacktrace=1

"$out/test/native/stress" 500 1
"$out/test/native/faults" host 50
for fault in host 2 999; do "$out/test/native/relocation_faults" "$fault"; done
bash scripts/sanitize/fuzz.sh -seed=1 -runs=$runs

# Node leaves its own memory to the exit. A larger quarantine would look like growth to the tests that watch for it.
LD_PRELOAD=$(clang-19 -print-file-name="libclang_rt.asan-$(uname -m).so") ASAN_OPTIONS=detect_leaks=0:quarantine_size_mb=16 \
  CUDA_ALLOCATOR_PREBUILD=$out SIM_DIR=$out/sim node_modules/.bin/vitest run --reporter=dot "${suites[@]}"

llvm-profdata-19 merge --sparse "$out"/profiles/*.profraw -o "$out/merged.profdata"
percent() {
  llvm-cov-19 export --summary-only --instr-profile "$out/merged.profdata" "$out/build/Release/cuda_allocator.node" \
    --sources "$1" | node -p 'JSON.parse(fs.readFileSync(0)).data[0].totals.lines.percent.toFixed(1)'
}
require() {
  local reached
  reached=$(percent "$1")
  echo "$1: $reached% of lines"
  [ "${reached%.*}" -ge "$2" ] || { echo "That is under $2%" >&2 && exit 1; }
}
require native/core 95
require native/binding 50 # shows that Node loaded this build
