#!/usr/bin/env bash
# Usage: scripts/test-compose.sh [ARGUMENTS OF pytest]
# Builds the images, runs Compose, and holds conversations through restarts, updates and killed containers.
# It uses this machine's Docker engine, if that can pull images. Otherwise it needs Debian 12 and root, and runs an
# engine in private namespaces, with stand-ins for the base images. WARMLINE_IMAGES=real or stand-in insists on one.
# WARMLINE names a program that was built on Debian 12. Without it, the Dockerfile compiles one.
set -euo pipefail
scripts=$(dirname "${BASH_SOURCE[0]}")
source "$scripts/lib/common.sh"
source "$scripts/lib/packages.sh"
source "$scripts/lib/python.sh"

case ${1:-} in -h | --help) usage && exit ;; esac

install_python_packages test
"$scripts/install-tools.sh"
cd "$ROOT"
exec "$VENV/bin/python" -m tests.containers.with_docker --seconds 7200 --store compose \
  "$VENV/bin/python" -m pytest tests/containers/test_compose.py "$@"
