#!/usr/bin/env bash
# Usage: scripts/install-engine.sh [--backend NAME] [--version TAG | --source DIR|TAG] [--upgrade] [--retry]
# Builds warmline if need be, and runs `warmline engine install`, whose --help explains these flags.
# That installs llama.cpp's llama-server as CACHE/engine/bin/llama-server, and prints that path.
# WARMLINE names a warmline to run in place of build/warmline.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/lib/common.sh"

case ${1:-} in -h | --help) usage && exit ;; esac

run_warmline engine install "$@"
