#!/usr/bin/env bash
# Usage: scripts/test-agents.sh [AGENT...] [--kind KIND] [--drift RULE] [--next-day] [--overflow] [--kill]
#                               [--keep FOLDER]
#        scripts/test-agents.sh --launch [AGENT...] [--keep FOLDER]
# Installs Claude Code, Codex, OpenCode, Qwen Code and pi from npm (1.4 GB) and aider from PyPI, and runs them against
# build/warmline and the engine. With --launch, `warmline launch` runs them.
# Everything runs in a network namespace that has only loopback, so this needs Linux. See docs/clients.md.
set -euo pipefail
scripts=$(dirname "${BASH_SOURCE[0]}")
source "$scripts/lib/common.sh"
source "$scripts/lib/packages.sh"
source "$scripts/lib/python.sh"
source "$scripts/lib/node.sh"
source "$scripts/lib/isolated.sh"

case ${1:-} in -h | --help) usage && exit ;; esac

prepare_isolation
LLAMA_SERVER=${LLAMA_SERVER:-$("$WARMLINE" engine install)}
install_python_packages test
install_node_packages agents

pin=$ROOT/scripts/requirements/aider.pin
if ! cmp -s "$pin" "$CACHE/aider/.installed"; then
  create_venv "$CACHE/aider"
  "$CACHE/aider/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$pin" >&2 ||
    die "pip could not install aider, which needs Python 3.10 to 3.12."
  cp "$pin" "$CACHE/aider/.installed"
fi

suite=run
if [[ ${1:-} == --launch ]]; then suite=launch && shift; fi
run_isolated LLAMA_SERVER="$LLAMA_SERVER" "$VENV/bin/python" -m "tests.agents.$suite" "$@"
