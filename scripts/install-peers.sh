#!/usr/bin/env bash
# Usage: scripts/install-peers.sh [smg | vllm-router | litellm]...
# Installs nginx and wrk, and each named router into a Python environment of its own in the cache folder. The
# benchmarks run this for what they lack. The versions are in scripts/requirements/peers.
set -euo pipefail
scripts=$(dirname "${BASH_SOURCE[0]}")
source "$scripts/lib/common.sh"
source "$scripts/lib/packages.sh"
source "$scripts/lib/python.sh"

case ${1:-} in -h | --help) usage && exit ;; esac

PATH=$PATH:/usr/sbin
{ have nginx && have wrk; } || install_packages bench
for peer; do
  wanted=$ROOT/scripts/requirements/peers/$peer.txt folder=$CACHE/peers/$peer
  [[ -f $wanted ]] || die "no such peer: $peer"
  cmp -s "$wanted" "$folder/.installed" && continue
  say "Installing $peer in $folder"
  create_venv "$folder"
  "$folder/bin/python" -m pip install --quiet --disable-pip-version-check --only-binary :all: \
    --requirement "$wanted" >&2 || die "pip could not install $peer."
  cp "$wanted" "$folder/.installed"
done
