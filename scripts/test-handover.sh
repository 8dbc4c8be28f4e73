#!/usr/bin/env bash
# Usage: scripts/test-handover.sh [rolling | faults | speed | upgrade | lost | remote_speed]...
# Restarts, cuts off and kills hosts that have network namespaces of their own, and times a move and a fetch from S3.
# It needs Linux.
# LLAMA_SERVER names another engine. `upgrade` needs the one that scripts/test-current-engine.sh builds.
set -euo pipefail
scripts=$(dirname "${BASH_SOURCE[0]}")
source "$scripts/lib/common.sh"
source "$scripts/lib/packages.sh"
source "$scripts/lib/python.sh"
source "$scripts/lib/isolated.sh"

case ${1:-} in -h | --help) usage && exit ;; esac

prepare_isolation
install_python_packages test
"$scripts/install-tools.sh"
cd "$ROOT"
"$VENV/bin/python" -m tests.models.real >/dev/null
run_isolated "LLAMA_SERVER=${LLAMA_SERVER:-$(run_warmline engine install)}" "$VENV/bin/python" -u -m tests.stress.handover "$@"
