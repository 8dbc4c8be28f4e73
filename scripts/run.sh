#!/usr/bin/env bash
# Usage: scripts/run.sh [ARGUMENTS OF warmline serve]
# Builds warmline, fetches the engine and a model, and serves it from two workers.
# What the arguments supply (--config, --worker, --model, --replicas, --engine) is not fetched or set.
set -euo pipefail
scripts=$(dirname "${BASH_SOURCE[0]}")
source "$scripts/lib/common.sh"

arguments=("$@")

given() {
  local argument
  for argument in ${arguments[@]+"${arguments[@]}"}; do
    if [[ $argument == "$1" || $argument == "$1="* ]]; then return 0; fi
  done
  return 1
}

config_file() {
  while (($#)); do
    case $1 in
      --config) echo "${2:-}" ;;
      --config=*) echo "${1#*=}" ;;
    esac
    shift
  done
}

config_launches_bundled_engine() {
  local settings
  settings=$(grep -sv '^[[:space:]]*#' -- "$(config_file "$@")") || return 1
  [[ $settings == *launch* && $settings != *binary:* ]]
}

fetch_engine() { given --engine || "$ROOT/build/warmline" engine install >/dev/null; }

"$scripts/build.sh" --no-engine

defaults=()
if given --help || given -h; then
  usage
elif given --config; then
  if config_launches_bundled_engine "$@"; then fetch_engine; fi
elif given --models-dir; then
  fetch_engine
elif given --model || ! given --worker; then
  fetch_engine
  if ! given --model; then
    model=$("$scripts/fetch-model.sh")
    defaults+=(--model "$model")
  fi
  given --replicas || defaults+=(--replicas 2)
fi

exec "$ROOT/build/warmline" serve ${defaults[@]+"${defaults[@]}"} "$@"
