#!/usr/bin/env bash
# Usage: scripts/test-batching-engines.sh [ARGUMENTS OF pytest | record | compare [ARGUMENT...] | simulator | failure [N]]
# Installs vLLM, SGLang, LMCache and mlx-lm for the CPU (8 GB), and runs the suites of tests/batching on them and on
# build/warmline.
#   record     writes what they send to tests/batching/recorded, for the stand-ins and the unit tests.
#   compare    runs `warmline bench` on two vLLMs through warmline, SMG, vllm-router and nginx.
#   simulator  plays one trace on a real vLLM and on the simulated one.
#   failure    kills one of two vLLMs with LMCache, behind warmline and behind nginx. Each caches N tokens itself.
# Both engines open wildcard ports, so all runs in a network namespace that has only loopback. This needs Linux.
set -euo pipefail
scripts=$(dirname "${BASH_SOURCE[0]}")
source "$scripts/lib/common.sh"
source "$scripts/lib/packages.sh"
source "$scripts/lib/python.sh"
source "$scripts/lib/isolated.sh"

wanted=$ROOT/scripts/requirements/batching folder=$CACHE/batching

install_engines() {
  local pip=("$folder/venv/bin/uv" pip install --quiet --python "$folder/venv/bin/python") record
  say "Installing vLLM and SGLang in $folder"
  rm -rf "$folder/sglang"
  create_venv "$folder/venv"
  "$folder/venv/bin/python" -m pip install --quiet --disable-pip-version-check uv
  "${pip[@]}" --override "$wanted/torch.txt" --requirement "$wanted/engines.txt"
  "${pip[@]}" --no-deps --requirement "$wanted/nixl.txt"
  "${pip[@]}" --no-deps --requirement "$wanted/sglang.txt" --target "$folder/sglang"
  # It looks itself up under the makers' name.
  record=$(echo "$folder"/venv/lib/python*/site-packages)/vllm-0.32.0+cpu.dist-info
  mkdir -p "$record"
  printf 'Metadata-Version: 2.1\nName: vllm\nVersion: 0.32.0+cpu\n' >"$record/METADATA"
}

install_more() {
  local pip=("$folder/venv/bin/uv" pip install --quiet)
  say "Installing LMCache and mlx-lm in $folder"
  rm -rf "$folder/lmcache"
  "${pip[@]}" --python "$folder/venv/bin/python" --no-deps -r "$wanted/more/lmcache.txt" --target "$folder/lmcache"
  create_venv "$folder/mlx"
  "${pip[@]}" --python "$folder/mlx/bin/python" -r "$wanted/more/mlx.txt"
}

# install_once FUNCTION STAMP REQUIREMENTS...
install_once() {
  [[ $(cat "$2" 2>/dev/null) != "$(cat "${@:3}" | cksum)" ]] || return 0
  "$1"
  cat "${@:3}" | cksum >"$2"
}

case ${1:-} in -h | --help) usage && exit ;; esac

prepare_isolation
install_python_packages test
install_once install_engines "$folder/.installed" "$wanted"/*.txt
install_once install_more "$folder/.installed-more" "$wanted"/more/*.txt
cd "$ROOT"
case ${1:-} in compare | simulator) "$VENV/bin/python" -m tests.models.real --checkpoint >/dev/null ;; esac
case ${1:-} in failure) "$ROOT/scripts/install-peers.sh" ;; esac
case ${1:-} in compare) "$ROOT/scripts/install-peers.sh" smg vllm-router ;; esac
case ${1:-} in
  record | compare | simulator | failure) run_isolated "$VENV/bin/python" -m "tests.batching.$1" "${@:2}" ;;
  *) run_isolated "$VENV/bin/python" -m pytest tests/batching/suite.py tests/batching/offload_suite.py "$@" ;;
esac
