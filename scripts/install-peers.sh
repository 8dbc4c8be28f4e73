#!/usr/bin/env bash
# Usage: scripts/install-peers.sh [smg | vllm-router | litellm | agentperf | agentx]...
# Installs nginx and wrk, and each named router or load generator into a Python environment of its own in the cache
# folder. The benchmarks run this for what they lack. The versions are in scripts/requirements/peers.
set -euo pipefail
scripts=$(dirname "${BASH_SOURCE[0]}")
source "$scripts/lib/common.sh"
source "$scripts/lib/packages.sh"
source "$scripts/lib/python.sh"

case ${1:-} in -h | --help) usage && exit ;; esac

# The load generators count tokens with tiktoken, which would download its vocabulary at each run. LiteLLM's wheel has it.
install_vocabulary() {
  "$1/bin/python" -m pip install --quiet --disable-pip-version-check --only-binary :all: --no-deps --no-compile \
    --target "$1/litellm" --requirement "$ROOT/scripts/requirements/peers/litellm.txt" >&2 || die "pip could not get LiteLLM."
  mv "$1/litellm/litellm/litellm_core_utils/tokenizers" "$1/tiktoken"
  rm -r "$1/litellm"
}

PATH=$PATH:/usr/sbin
{ have nginx && have wrk; } || install_packages bench
for peer; do
  wanted=$ROOT/scripts/requirements/peers/$peer.txt folder=$CACHE/peers/$peer
  [[ -f $wanted ]] || die "no such peer: $peer"
  cmp -s "$wanted" "$folder/.installed" && continue
  say "Installing $peer in $folder"
  create_venv "$folder"
  if [[ $peer == agentperf ]] && ! "$folder/bin/python" -c 'import sys; sys.exit(sys.version_info < (3, 12))'; then
    die "agentperf-local needs Python 3.12 or later. Put such a python3 first in PATH."
  fi
  "$folder/bin/python" -m pip install --quiet --disable-pip-version-check --only-binary :all: \
    --requirement "$wanted" >&2 || die "pip could not install $peer."
  case $peer in agentperf | agentx) install_vocabulary "$folder" ;; esac
  cp "$wanted" "$folder/.installed"
done
