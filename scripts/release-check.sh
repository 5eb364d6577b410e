#!/usr/bin/env bash
# What must pass before a release, beyond .ci/run: the other platforms and runtimes, and the GPU check's own steps.
# It leaves the binaries in prebuilds/. It installs what it needs, on x64 Debian or Ubuntu, after `npm ci`.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/steps.sh

unset npm_config_dry_run # `npm publish --dry-run` would otherwise keep the checks from packing and installing

step bash scripts/install-tools.sh g++ binutils make cmake libopenblas0
step npm run build
step npm run prebuilds
step npm run test:package -- contents tarball addon runtimes emulated plain-pack
step bash scripts/sanitize/memory.sh --long
step bash scripts/check-libtorch-header.sh
step npm run test:python
step npm run gpu-check:bundle
step bash scripts/gpu-check/rehearse.sh
