#!/usr/bin/env bash
# Runs out/gpu-check.tar over the simulated driver as a GPU machine would: outside the checkout, with no Node to find.
set -euo pipefail
cd "$(dirname "$0")/../.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/bin"
for tool in bash chmod cp dirname gzip mkdir mktemp rm tar xz; do
  if path=$(command -v "$tool"); then ln -s "$path" "$work/bin"; fi
done
tar -xf out/gpu-check.tar -C "$work"
libraries=$PWD/out/sim:$PWD/out/cublas
cd "$work"

fail() { echo "gpu-check: $*" >&2; tail -n 100 'the results/log.txt' >&2; exit 1; }
check() { env -i PATH="$work/bin" LD_LIBRARY_PATH="$libraries" SIM_CAPACITY=80GiB SIM_DEVICES=2 bash gpu-check/run.sh 'the results' "$@"; }
table='the results/results.md'

check memory assumptions costs >/dev/null || { cat "$table"; fail 'the first run failed'; }
check model cublas conformance || fail 'the second run failed'

grep -q 'on the simulated driver' "$table" || fail 'the table does not say what it ran on'
grep -q '^| memory |.*| ok |$' "$table" || fail "the first run's results are gone"
# Only what needs Python or a real driver may be skipped.
if grep '| skipped |$' "$table" | grep -v 'no python3\|needs a real driver'; then fail 'these were skipped'; fi
# The assumptions are the simulated driver's own, so it must bear them out.
if grep '^| assumptions |.*| No[.:]' "$table"; then fail 'these do not describe the simulated driver'; fi
