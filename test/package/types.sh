#!/usr/bin/env bash
# The tarball $1 passes publint and attw, and a strict TypeScript program compiles against it and runs.
tarball=$(realpath "$1")
source "$(dirname "$0")/common.sh"
tools=$root/node_modules/.bin
version_of() { node -p "require('$root/node_modules/$1/package.json').version"; }

say 'publint and attw'
"$tools/publint" run --strict "$tarball"
"$tools/attw" --profile node16 --format ascii "$tarball"

compile() {
  "$tools/tsc" --strict --exactOptionalPropertyTypes --noUncheckedIndexedAccess --skipLibCheck false \
    --target es2022 --module node20 --lib es2023,esnext.disposable --types node "$@"
}

say 'A strict consumer, without @opentelemetry/api'
install_project --ignore-scripts "$tarball" "@types/node@$(version_of @types/node)"
[ ! -e node_modules/@opentelemetry ] || fail 'The optional peer was installed'
cp "$here"/types/* .
cp consumer.mts consumer.cts
compile consumer.mts consumer.cts
node consumer.mjs
node consumer.cjs

say 'A strict consumer of cuda-allocator/metrics'
npm install --no-audit --no-fund --prefer-offline --ignore-scripts "@opentelemetry/api@$(version_of @opentelemetry/api)"
compile metrics.mts
node metrics.mjs

say 'A strict consumer of cuda-allocator/onnxruntime'
# Linked, as the package is some 300 MB. Its own types need the DOM's.
ln -s "$root/node_modules/onnxruntime-node" node_modules/
compile --lib es2023,esnext.disposable,dom onnxruntime.mts
node onnxruntime.mjs

say 'A strict consumer of cuda-allocator/transformers'
ln -s "$root/node_modules/@huggingface" node_modules/
node -e "require('$root/examples/transformers/models.js').writeModel('embedder', 'model')"
# Its own declarations don't pass a strict check, so ours are checked first without them.
echo "export { attach } from 'cuda-allocator/transformers';" >entry.mts
compile entry.mts
compile --skipLibCheck --lib es2023,esnext.disposable,dom transformers.mts
node transformers.mjs
