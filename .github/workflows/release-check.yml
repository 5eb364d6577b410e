name: Release check

on:
  push:
    tags: ["v*"]
  schedule:
    - cron: "0 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check-and-pack:
    runs-on: ubuntu-24.04
    container: node:20-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - name: Let the container's user read the repository
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Build the binaries, and check them on every platform and runtime
        run: npm ci && npm run release-check
        env:
          ONNXRUNTIME_NODE_INSTALL: skip # Node 20's npm is too old for `allowScripts`
      - name: Pack
        run: npm pack
      - uses: actions/upload-artifact@v4
        with:
          name: package
          path: cuda-allocator-*.tgz
          if-no-files-found: error
