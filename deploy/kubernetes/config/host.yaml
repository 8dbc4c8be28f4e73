listen: 0.0.0.0:8080
admin_listen: 0.0.0.0:9464
admin_token: ${ADMIN_TOKEN}
data_dir: /data/warmline
threads: 2
snapshots: {dir: /data/kv, max_size: 400GiB, memory: 12GiB}
tenants:
  - {name: front, api_key: "${HOST_KEY}", front: true}
models:
  - name: default
    workers:
      - {url: "http://127.0.0.1:8001", engine: llama}
