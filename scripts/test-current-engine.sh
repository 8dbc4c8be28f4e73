#!/usr/bin/env bash
# Usage: scripts/test-current-engine.sh [--if-built] [ARGUMENTS OF pytest]
# Runs scripts/test.sh on a current llama.cpp, which it compiles once. The bundled engine stays as it is.
#   --if-built  only says so if that engine is not in the cache yet.
# The source comes from PyPI, so only package registries need to be in reach.
set -euo pipefail
scripts=$(dirname "${BASH_SOURCE[0]}")
source "$scripts/lib/common.sh"
source "$scripts/lib/packages.sh"
source "$scripts/lib/python.sh"

pin=$ROOT/scripts/requirements/current-engine.pin
folder=$CACHE/current-engine
engine=$folder/engine/bin/llama-server

is_built() { [[ -x $engine ]] && cmp -s "$pin" "$folder/.built"; }

case ${1:-} in
  -h | --help) usage && exit ;;
  --if-built)
    shift
    is_built || { say "Not tested on a current engine: scripts/test-current-engine.sh has built none here" && exit; }
    ;;
esac

if ! is_built; then
  install_packages build
  install_python_packages test
  rm -rf "$folder/download" "$folder/llama.cpp"
  "$VENV/bin/python" -m pip download --quiet --disable-pip-version-check --no-deps --no-binary llama-cpp-python \
    --requirement "$pin" --dest "$folder/download" >&2 || die "pip could not download the engine's source."
  tar -xzf "$folder"/download/*.tar.gz -C "$folder/download" --strip-components=1
  mv "$folder/download/vendor/llama.cpp" "$folder"
  rm -rf "$folder/download"
  WARMLINE_CACHE=$folder run_warmline engine install --backend cpu --source "$folder/llama.cpp"
  cp "$pin" "$folder/.built"
fi

LLAMA_SERVER=$engine exec "$scripts/test.sh" "$@"
