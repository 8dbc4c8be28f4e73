#!/bin/sh
# Usage: engine-alive.sh URL SECONDS
# A liveness probe for llama-server. It fails if the engine is silent for SECONDS, or is busy and has not advanced since
# the last probe. /health would not do: a thread of its own answers that, even while the model's loop hangs.
last=${TMPDIR:-/tmp}/engine-progress

slots=$(curl --silent --show-error --noproxy '*' --max-time "$2" "$1/slots") || exit 1
case $slots in
  # An older engine does not report a prefill's progress. It answers only between batches, which is proof enough.
  *'"is_processing":true'*'"n_prompt_tokens_processed"'*) progress=$(printf %s "$slots" | cksum) ;;
  *) progress= ;; # idle, or loading the model
esac
if [ -n "$progress" ] && [ "$progress" = "$(cat "$last" 2>/dev/null)" ]; then
  echo "the engine is busy, and has not advanced since the last probe"
  exit 1
fi
echo "$progress" >"$last"
