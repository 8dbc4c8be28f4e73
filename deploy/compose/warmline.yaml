# warmline in docker-compose.yml. with-keys.sh sets the two keys.
listen: 0.0.0.0:8080
admin_listen: 0.0.0.0:9464
admin_token: ${WARMLINE_ADMIN_TOKEN}
# The API asks for no key, so it answers only to local names and to this one.
allowed_hosts: ${ALLOWED_HOST:-localhost}
data_dir: /var/lib/warmline

snapshots:
  dir: /kv
  max_size: ${SNAPSHOTS_MAX_SIZE}

timeouts:
  drain: 10m

models:
  - name: local
    workers:
      - {url: "http://worker-1:8080", engine: llama, api_key: "${WORKER_KEY}", model_file: /models/current.gguf}
      - {url: "http://worker-2:8080", engine: llama, api_key: "${WORKER_KEY}", model_file: /models/current.gguf}
