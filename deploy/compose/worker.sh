#!/usr/bin/env bash
# Usage: worker.sh ENGINE ARGUMENT...
# Runs a worker's engine. Docker starts and stops containers in no order at a `restart` or a reboot, so this script
# keeps the order: engines load one at a time, and an engine ends only once warmline has saved its conversations.
# Each `return` and `exit` names its status: under a trap, a bare one gives that of the interrupted command.
set -uo pipefail

REFUSED=22 # curl's status for an HTTP error

# admin PATH [OPTION OF curl...]
admin() {
  printf 'Authorization: Bearer %s\n' "$(</keys/admin-token)" |
    curl -fs --noproxy '*' --max-time 10 --header @- "${@:2}" "http://warmline:9464/api/$1"
}

address_of() { getent ahostsv4 "$1" | sed -n '1s/ .*//p'; }

# tell_warmline drain|resume: prints what warmline then says of this worker, which is found by its address.
tell_warmline() {
  local workers name own
  workers=$(admin workers) || return $?
  own=$(address_of "$HOSTNAME")
  while IFS='"' read -r _ _ _ name; do
    [[ $(address_of "${name%:*}") == "$own" ]] || continue
    admin "workers/$name/$1" --header 'Content-Type: application/json' --data '{}'
    return $?
  done < <(grep -o '"name":"[^"]*' <<<"$workers")
  return $REFUSED
}

# with-keys.sh holds this lock. The admin port would not tell, as warmline closes it before it saves.
warmline_runs() { ! flock --nonblock /keys true; }

engine_runs() { kill -0 "$engine" 2>/dev/null; }

# insist drain|resume: until it is done, for as long as warmline and the engine run.
insist() {
  local answer
  while warmline_runs && engine_runs; do
    answer=$(tell_warmline "$1")
    case $? in
      0) [[ $answer == *'"state":"draining"'* ]] || break ;;
      "$REFUSED") echo "warmline refused to $1 this worker. After a change, run: docker compose up -d" && break ;;
    esac
    sleep 0.2
  done
}

stop() {
  trap '' TERM INT
  insist drain
  kill "$engine" 2>/dev/null
  wait "$engine"
  exit $?
}

# An engine fits itself into the GPU's free memory, so two that load at once would both count on the same.
exec 9</models
flock 9
"$@" 9<&- &
engine=$!
until ! engine_runs || curl -fs --noproxy '*' --max-time 10 --output /dev/null http://127.0.0.1:8080/health; do
  sleep 0.2
done
trap stop TERM INT
exec 9<&-

insist resume
wait "$engine"
