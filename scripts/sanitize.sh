#!/usr/bin/env bash
# Usage: scripts/sanitize.sh [address | thread | --build-only] [ARGUMENTS OF pytest]
# Runs tests under ASan with UBSan, followed by the quick fuzz runs, and under TSan. It needs Linux.
# Arguments of pytest replace the chosen end-to-end tests: `scripts/sanitize.sh thread tests/e2e` runs them all.
set -euo pipefail
scripts=$(dirname "${BASH_SOURCE[0]}")
source "$scripts/lib/common.sh"
source "$scripts/lib/packages.sh"
source "$scripts/lib/python.sh"
source "$scripts/lib/sanitized.sh"

kinds=(address thread) runs=true
case ${1:-} in
  -h | --help) usage && exit ;;
  --build-only) runs=false && shift ;;
  address | thread) kinds=("$1") && shift ;;
esac

if $runs; then
  install_python_packages test
  LLAMA_SERVER=${LLAMA_SERVER:-$(run_warmline engine install)}
  export LLAMA_SERVER WARMLINE_TEST_KV=${WARMLINE_TEST_KV:-f32}
fi
cd "$ROOT"

for kind in "${kinds[@]}"; do
  # Those in which requests, threads and processes end in the most ways.
  end_to_end=(tests/e2e/test_{faults,loading,reload,shortages,store_budgets,tenants}.py)
  end_to_end+=(tests/e2e/test_snapshots.py::test_a_damaged_file_is_deleted_and_the_turn_runs_cold)
  end_to_end+=('tests/e2e/test_snapshots.py::test_concurrent_equals_solo[hybrid-True]')
  end_to_end+=(tests/e2e/test_snapshots.py::test_a_stream_is_kept_alive_while_its_snapshot_is_restored)
  end_to_end+=(tests/e2e/test_chunks.py::test_a_snapshot_is_read_while_its_turn_waits_in_the_queue)
  end_to_end+=(tests/e2e/test_remote.py::test_a_conversation_that_comes_back_moves_only_its_new_chunks_either_way)
  end_to_end+=('tests/e2e/test_remote.py::test_a_tier_that_fails_costs_only_the_cache_and_catches_up[hang]')
  units=(base_test workers_test proxy_test)
  if [[ $kind == address ]]; then
    end_to_end+=(tests/e2e/test_{batching,handover,http,long_histories,tls}.py)
    units+=(transcript_test config_test router_test tools_test)
  else
    end_to_end+=(tests/e2e/test_{admin,handover,purge,running_turns,tiers}.py)
  fi
  if (($#)); then end_to_end=("$@"); fi

  say "Sanitizer: $kind"
  build_sanitized "$kind" warmline "${units[@]}"
  if [[ $kind == address ]]; then build_sanitized address warmline_fuzz; fi
  $runs || continue
  printf '%s\n' "${units[@]}" | xargs -P "$JOBS" -I UNIT env "build-$kind/UNIT" --gtest_brief=1
  WARMLINE=$ROOT/build-$kind/warmline "$VENV/bin/python" -m pytest --numprocesses 2 --quiet "${end_to_end[@]}"
  if [[ $kind == address ]]; then scripts/fuzz.sh; fi
done
