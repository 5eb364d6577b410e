#!/usr/bin/env bash
# Packs, and checks the tarball as a user would meet it. The arguments name the checks. Those that are left out by
# default need the other platforms' binaries or other runtimes, and belong to the release check.
source "$(dirname "$0")/common.sh"
[ "$#" -gt 0 ] || set -- contents types tarball electron beside-onnxruntime transformers addon git-url

say 'Packing'
(cd "$root" && npm pack --loglevel warn --pack-destination "$work")
tarball=$(echo "$work"/*.tgz)

for check; do
  say "test/package/$check.sh"
  bash "$here/$check.sh" "$tarball"
done
say 'The package passed'
