#!/usr/bin/env bash
# The tarball $1 finds transformers.js's own onnxruntime-node under npm and pnpm, from import and from require.
tarball=$(realpath "$1")
source "$(dirname "$0")/common.sh"
transformers=@huggingface/transformers@$(node -p "require('$root/node_modules/@huggingface/transformers/package.json').version")
node -e "require('$root/examples/transformers/models.js').writeModel('decoder', '$work/model')"

# Runs from outside the project, as a service would.
generate_in() {
  cp "$here"/transformers/* "$1"
  (cd "$1" && npm pkg set main=by-require.cjs)
  for program in by-import.mjs by-require.cjs .; do
    CUDA_ALLOCATOR_BACKEND=host node "$1/$program" "$work/model"
  done
}

say 'Under npm'
mkdir npm
(cd npm && install_project --ignore-scripts "$tarball" "$transformers")
generate_in npm

say 'Under pnpm, in a workspace where a package sees only its own dependencies'
mkdir -p pnpm/app
echo '{ "private": true }' | tee pnpm/package.json >pnpm/app/package.json
# transformers.js imports onnxruntime-common without depending on it, so that one must be hoisted.
printf 'packages: [app]\nhoistPattern: [onnxruntime-common]\nupdateNotifier: false\n' >pnpm/pnpm-workspace.yaml
(cd pnpm/app && "$root/node_modules/.bin/pnpm" add --ignore-scripts --prefer-offline --reporter append-only \
  --registry "$(npm config get registry)" --store-dir "$work/store" "$tarball" "$transformers" | tail -5)
[ ! -e pnpm/app/node_modules/onnxruntime-node ] || fail 'The program can see onnxruntime-node, so this checks nothing'
generate_in pnpm/app
