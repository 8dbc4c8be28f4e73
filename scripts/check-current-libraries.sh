#!/usr/bin/env bash
# Usage: scripts/check-current-libraries.sh
# Builds warmline against conda-forge's newest libraries, which are as new as Homebrew's, and starts it. It needs Linux.
# They are installed in CACHE/current-libraries; delete that folder to get newer ones.
set -euo pipefail
scripts=$(dirname "${BASH_SOURCE[0]}")
source "$scripts/lib/common.sh"

case ${1:-} in -h | --help) usage && exit ;; esac

prefix=$CACHE/current-libraries folder=$ROOT/build-current
# Left to itself, the solver pairs the newest fmt with an spdlog so old that it brings its own.
[[ -x $prefix/bin/c++ ]] || conda_create "$prefix" gxx cmake ninja pkg-config libboost-devel simdjson rocksdb libcurl \
  prometheus-cpp zlib zstd bzip2 yaml-cpp xxhash cli11 'spdlog>=1.15' fmt openssl re2 libhiredis cppzmq
# Apart from the rest, since its package would hold Boost at an older release. warmline uses it without Boost.
msgpack=$prefix/opt/msgpack
[[ -d $msgpack/include ]] || conda_create "$msgpack" --no-deps msgpack-cxx

export PATH=$prefix/bin:$PATH PKG_CONFIG_PATH=$prefix/lib/pkgconfig
# As one unoptimised file for each library, which takes a fraction of the usual time.
cmake -S "$ROOT" -B "$folder" -G Ninja --log-level=WARNING -DCMAKE_PREFIX_PATH="$prefix;$msgpack" \
  -DCMAKE_CXX_COMPILER="$prefix/bin/c++" -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG="-O0 -w" \
  -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 -DCMAKE_BUILD_RPATH="$prefix/lib"
cmake --build "$folder" --parallel "$JOBS" --target warmline
"$folder/warmline" --version
