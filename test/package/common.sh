# Sourced by each check, which then works in a folder of its own outside the checkout.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
here=$root/test/package
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# A user's shell has none of what `npm run` and CI add: this checkout's tools on the path, and its settings.
PATH=$(tr : '\n' <<<"$PATH" | grep -v '/node_modules/' | paste -sd :)
unset CI INIT_CWD NODE_OPTIONS NODE_PATH npm_command npm_config_local_prefix \
  "${!npm_package_@}" "${!npm_lifecycle_@}" "${!CUDA_ALLOCATOR_@}"

say() { printf -- '-- %s (at %d s)\n' "$*" "$SECONDS"; }
fail() { echo "$*" >&2 && exit 1; }
toolchain() { bash "$root/scripts/toolchain.sh" "$1"; }

# Makes the working folder a user's project, and installs the arguments into it.
install_project() {
  echo '{ "private": true }' >package.json
  cp "$here"/user/* "$root/test/conformance/cases.js" .
  npm install --no-audit --no-fund --prefer-offline --loglevel error "$@"
}

# Copies the working tree into $1 as a fresh clone would have it.
copy_checkout() {
  mkdir "$1"
  git -C "$root" ls-files -z --cached --others --exclude-standard |
    tar -C "$root" --null --ignore-failed-read -T - -c | tar -C "$1" -x
}

# Prints a PATH that holds Node $1, npm and a shell, and so no compiler.
bare_path() {
  local bin=$work/bin-$1 node
  node=$(toolchain "node-$1")/bin/node || exit
  mkdir -p "$bin"
  ln -sf "$node" "$(command -v npm)" "$(command -v npx)" "$(command -v sh)" "$bin"
  echo "$bin"
}

# Uses the installed package on Node $1. The binary must come from its folder $2; the rest are arguments of bench.
use_package() {
  local major=$1 folder=$2 path
  shift 2
  path=$(bare_path "$major")
  [[ $(PATH=$path node --version) == "v$major."* ]] || fail "Expected Node $major"
  PATH=$path node by-require.cjs "$folder"
  PATH=$path node by-import.mjs
  PATH=$path npx --no cuda-allocator bench "$@" >bench.txt
  grep -q 'segments, split 512 MiB' bench.txt || fail "bench printed no results: $(cat bench.txt)"
  echo "ok: npx cuda-allocator bench $*"
}
