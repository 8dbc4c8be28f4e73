#!/usr/bin/env bash
# Usage: scripts/test-agents.sh [AGENT...] [--kind KIND] [--drift RULE] [--next-day] [--overflow] [--keep FOLDER]
# Installs Claude Code, Codex, OpenCode and pi from npm (1.3 GB), and runs them against build/warmline and the engine.
# Everything runs in a network namespace that has only loopback, so this needs Linux. See docs/clients.md.
set -euo pipefail
scripts=$(dirname "${BASH_SOURCE[0]}")
source "$scripts/lib/common.sh"
source "$scripts/lib/packages.sh"
source "$scripts/lib/python.sh"
source "$scripts/lib/node.sh"

case ${1:-} in -h | --help) usage && exit ;; esac

PATH=$PATH:/usr/sbin:/sbin
{ have unshare && have ip; } || die "This needs Linux, with unshare (util-linux) and ip (iproute2)."
WARMLINE=${WARMLINE:-$ROOT/build/warmline}
[[ -x $WARMLINE ]] || die "There is no $WARMLINE. Run scripts/build.sh first."
LLAMA_SERVER=${LLAMA_SERVER:-$("$WARMLINE" engine install)}
install_python_packages test
install_node_packages agents

# With process ids of its own as well, whatever an agent leaves running ends with the run.
isolation=(--net --pid --fork --kill-child --mount-proc)
[[ $(id -u) == 0 ]] || isolation+=(--user --map-root-user)
exec env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin PYTHONPATH="$ROOT" WARMLINE="$WARMLINE" WARMLINE_CACHE="$CACHE" \
  LLAMA_SERVER="$LLAMA_SERVER" unshare "${isolation[@]}" \
  sh -c 'ip link set lo up && "$@"' sh "$VENV/bin/python" -m tests.agents.run "$@"
