#!/usr/bin/env bash
# Usage: verify-cuda.sh ARCHIVE SOURCE [ARGUMENTS OF warmline verify]
# Compiles llama.cpp for CUDA, and runs `warmline verify` on it. It needs no network, and nothing else of this project.
#   ARCHIVE  from `scripts/package.sh archive`.
#   SOURCE   llama.cpp's source, as a folder or a tar file.
# The default arguments are --made-up 128KiB, which is as much KV a token as Llama 3 8B has.
# It needs nvcc, cuBLAS, CMake and a C++ compiler. All goes into $WARMLINE_WORK, or ./warmline-cuda, and the engine there
# is used again by the next run. $WARMLINE_JOBS limits the compiler's jobs.
set -euo pipefail

die() {
  printf 'error: %s\n' "$*" >&2
  exit 2
}

case ${1:-} in -h | --help) sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" && exit ;; esac
(($# >= 2)) || die "give warmline's archive and llama.cpp's source (see --help)"
archive=$1 source=$2
shift 2
(($#)) || set -- --made-up 128KiB
[[ -f $archive ]] || die "there is no file $archive"
[[ -e $source ]] || die "there is no $source"
mkdir -p "${WARMLINE_WORK:=warmline-cuda}"
work=$(cd "$WARMLINE_WORK" && pwd)
export WARMLINE_CACHE=$work/cache

# unpack FILE FOLDER: without the archive's top folder.
unpack() {
  rm -rf "$2"
  mkdir "$2"
  tar -xf "$1" -C "$2" --strip-components 1 --no-same-owner
}

# Images for PyTorch often have nvcc, but cuBLAS only as a Python package, whose libraries lack the names to link by.
use_cublas_of_python() {
  local nvcc header package library
  nvcc=$(type -P "${CUDACXX:-nvcc}" /usr/local/cuda/bin/nvcc | sed -n 1p) || true
  [[ -n $nvcc ]] || die "there is no nvcc: install the CUDA toolkit"
  for header in "$(dirname "$(realpath "$nvcc")")/../include/cublas_v2.h" /usr/include/cublas_v2.h; do
    [[ ! -e $header ]] || return 0
  done
  header=$(python3 -c 'import glob, nvidia; print(glob.glob(nvidia.__path__[0] + "/*/include/cublas_v2.h")[0])' \
    2>/dev/null) || return 0 # CMake may still find it, and says so if not
  package=${header%/include/*}
  mkdir -p "$work/cublas/include" "$work/cublas/lib"
  ln -sf "$package"/include/cublas* "$work/cublas/include/"
  for library in "$package"/lib/libcublas*.so.*; do
    ln -sf "$library" "$work/cublas/lib/$(basename "${library%.so.*}").so"
  done
  export CMAKE_PREFIX_PATH=$work/cublas CMAKE_LIBRARY_PATH=$work/cublas/lib CPATH=$work/cublas/include${CPATH:+:$CPATH}
  export LD_LIBRARY_PATH=$package/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

use_cublas_of_python
unpack "$archive" "$work/warmline"
warmline=$work/warmline/bin/warmline
if [[ ! -x $WARMLINE_CACHE/engine/bin/llama-server ]]; then
  if [[ ! -d $source ]]; then
    unpack "$source" "$work/llama.cpp"
    source=$work/llama.cpp
  fi
  command -v make >/dev/null || export CMAKE_GENERATOR=Ninja
  "$warmline" engine install --backend cuda --source "$(cd "$source" && pwd)" >&2
fi
exec "$warmline" verify "$@"
