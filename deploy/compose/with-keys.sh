#!/usr/bin/env bash
# Usage: with-keys.sh KEYS_FOLDER COMMAND...
# Runs the command with the keys that prepare.sh made in its environment.
set -euo pipefail

WARMLINE_ADMIN_TOKEN=$(<"$1/admin-token")
WORKER_KEY=$(<"$1/worker-key")
export WARMLINE_ADMIN_TOKEN WORKER_KEY
# By this lock, worker.sh sees whether warmline is still running.
exec flock --shared --no-fork "$1" "${@:2}"
