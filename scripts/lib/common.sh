# shellcheck shell=bash
# Paths and messages for every script. All of them run on the bash 3.2 that macOS ships.
# shellcheck disable=SC2034 # the variables are for the scripts that source this

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
CACHE=${WARMLINE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/warmline}
[[ $CACHE == /* ]] || CACHE=$PWD/$CACHE
export WARMLINE_CACHE=$CACHE
JOBS=${WARMLINE_JOBS:-$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)}

say() { printf '==> %s\n' "$*" >&2; }
warn() { printf 'WARNING: %s\n' "$*" >&2; }
have() { command -v "$1" >/dev/null; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# Prints the comment that opens the running script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

# run_warmline ARGUMENT...: runs $WARMLINE, or else build/warmline, which is brought up to date first.
run_warmline() {
  [[ -n ${WARMLINE:-} ]] || "$ROOT/scripts/build.sh" --no-engine >&2 || return
  "${WARMLINE:-$ROOT/build/warmline}" "$@"
}

# conda_create FOLDER PACKAGE...: installs from conda-forge. If there is no conda tool, warmline fetches micromamba.
conda_create() {
  local conda
  conda=$(type -P micromamba mamba conda "$CACHE/bin/micromamba" | sed -n 1p) || true
  [[ -n $conda ]] || conda=$(run_warmline engine conda-tool) || return
  if [[ $conda == "$CACHE"/* ]]; then export MAMBA_ROOT_PREFIX=$CACHE/mamba; fi
  "$conda" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:2}" >&2
}
