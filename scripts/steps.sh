# Sourced by the scripts that run one check after another.
export CI=true # so that no test is skipped for want of a tool

step() {
  printf '\n== %s (at %d s)\n' "$*" "$SECONDS"
  "$@"
}
trap 'printf "\n== Ended after %d s\n" "$SECONDS"' EXIT
