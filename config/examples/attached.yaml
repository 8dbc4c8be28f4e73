# Engines that you run yourself. For snapshots, start each llama-server with
#   -np 2 --no-kv-unified --cache-ram 0 --slot-save-path /var/lib/warmline/kv --ctx-checkpoints 8
snapshots:
  dir: /var/lib/warmline/kv

models:
  - name: coder
    workers:
      - http://127.0.0.1:8001
      - http://127.0.0.1:8002
  - name: chat
    workers:
      - url: http://127.0.0.1:8000/v1
        engine: openai
        api_key: ${CHAT_WORKER_KEY:-}
