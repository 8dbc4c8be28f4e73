# shellcheck shell=bash
# Runs others' programs against build/warmline, in a network namespace that has only loopback. Needs common.sh.

prepare_isolation() {
  PATH=$PATH:/usr/sbin:/sbin
  { have unshare && have ip; } || die "This needs Linux, with unshare (util-linux) and ip (iproute2)."
  WARMLINE=${WARMLINE:-$ROOT/build/warmline}
  [[ -x $WARMLINE ]] || die "There is no $WARMLINE. Run scripts/build.sh first."
}

# run_isolated [NAME=VALUE...] COMMAND...: with process ids of its own as well, whatever it leaves running ends with it.
run_isolated() {
  local isolation=(--net --pid --fork --kill-child --mount-proc)
  [[ $(id -u) == 0 ]] || isolation+=(--user --map-root-user)
  exec env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin PYTHONPATH="$ROOT" WARMLINE="$WARMLINE" WARMLINE_CACHE="$CACHE" \
    unshare "${isolation[@]}" sh -c 'ip link set lo up && env "$@"' sh "$@"
}
