#!/usr/bin/env bash
# Usage: scripts/test.sh [ARGUMENTS OF pytest]
# Installs what is missing, builds, and runs every test. LLAMA_SERVER names another engine to test against.
set -euo pipefail
scripts=$(dirname "${BASH_SOURCE[0]}")
source "$scripts/lib/common.sh"
source "$scripts/lib/packages.sh"
source "$scripts/lib/python.sh"
source "$scripts/lib/node.sh"
source "$scripts/lib/cmake.sh"

case ${1:-} in -h | --help) usage && exit ;; esac

install_packages build test
install_python_packages test

configure WARMLINE_TESTS=ON WARMLINE_WERROR=ON
compile --target all

# The engine that is installed without GitHub is slow with 16-bit KV. An engine that is named keeps that usual type.
[[ ${LLAMA_SERVER:-} ]] || export WARMLINE_TEST_KV=${WARMLINE_TEST_KV:-f32}
LLAMA_SERVER=${LLAMA_SERVER:-$("$BUILD/warmline" engine install)}
export LLAMA_SERVER
install_node_packages sdks
"$scripts/install-tools.sh"

cd "$ROOT"
ctest --test-dir "$BUILD" --parallel "$JOBS" --timeout 300 --output-on-failure --no-tests=error
"$VENV/bin/python" -m pytest --numprocesses 2 "$@"
