#!/usr/bin/env bash
# An install from a git URL compiles through binding.gyp, and the result runs on each supported Node.
source "$(dirname "$0")/common.sh"

copy_checkout repository
git -C repository init --quiet
git -C repository add --all
git -C repository -c user.name=test -c user.email=test@example.invalid commit --quiet --no-gpg-sign -m Snapshot

say 'Installing from a git URL, which compiles the addon'
install_project "git+file://$work/repository"

for major in 20 22 24; do
  say "The compiled addon on Node $major"
  use_package "$major" build/Release resnet
done
