#!/usr/bin/env bash
# Usage: scripts/test-collector.sh [ARGUMENTS OF pytest]
# Sends spans to the OpenTelemetry Collector's own OTLP receiver, which it compiles once. It needs Linux and Go.
set -euo pipefail
scripts=$(dirname "${BASH_SOURCE[0]}")
source "$scripts/lib/common.sh"
source "$scripts/lib/packages.sh"
source "$scripts/lib/python.sh"
source "$scripts/lib/isolated.sh"

case ${1:-} in -h | --help) usage && exit ;; esac

version=v0.166.0
folder=$CACHE/collector/$version

have go || die "This needs Go."
prepare_isolation
install_python_packages test
if ! cmp -s "$ROOT/tests/collector/receiver.go" "$folder/receiver.go" || [[ ! -x $folder/receiver ]]; then
  say "Compiling the OTLP receiver $version"
  rm -rf "$folder" && mkdir -p "$folder" && cp "$ROOT/tests/collector/receiver.go" "$folder"
  (cd "$folder" && go mod init receiver && go get "go.opentelemetry.io/collector/receiver/otlpreceiver@$version" &&
    go mod tidy && go build)
fi
cd "$ROOT"
run_isolated "OTLP_RECEIVER=$folder/receiver" "LLAMA_SERVER=${LLAMA_SERVER:-$(run_warmline engine install)}" \
  "$VENV/bin/python" -m pytest tests/collector/suite.py "$@"
