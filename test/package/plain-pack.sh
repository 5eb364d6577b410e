#!/usr/bin/env bash
# In a checkout whose binaries are out of date, a plain `npm pack` drops them and still gives a tarball that runs.
source "$(dirname "$0")/common.sh"

copy_checkout checkout
ln -s "$root/node_modules" checkout/node_modules
cp -r "$root/prebuilds" checkout
# The edit adds an export, which shows which binary was packed.
echo 'extern "C" [[gnu::visibility("default")]] void cuda_allocator_edited() {}' >checkout/native/units/edited.cpp

# Without micromamba, as on most machines, the system's compiler builds it.
mkdir bin
printf '#!/bin/sh\nexit 127\n' >bin/micromamba
chmod +x bin/micromamba

say 'npm pack after an edit'
(cd checkout && PATH=$work/bin:$PATH npm pack --loglevel warn --pack-destination "$work")
install_project --ignore-scripts ./cuda-allocator-*.tgz
[ "$(ls node_modules/cuda-allocator/prebuilds)" = linux-x64 ] || fail 'Outdated binaries were packed'
readelf --wide --dyn-syms node_modules/cuda-allocator/prebuilds/linux-x64/*.node >symbols.txt
grep -q ' cuda_allocator_edited$' symbols.txt || fail 'The packed binary lacks the edit'
use_package 20 prebuilds/linux-x64 resnet
