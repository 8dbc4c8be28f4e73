# The config of the warmline service. After a change: warmline check --config /etc/warmline/warmline.yaml
listen: 127.0.0.1:8080
admin_listen: 127.0.0.1:9464
data_dir: /var/lib/warmline

snapshots:
  max_size: 64GiB

# With a longer drain, raise TimeoutStopSec in the unit too.
timeouts:
  drain: 10m

models:
  - name: local
    # Needs the engine: sudo WARMLINE_CACHE=/opt/warmline warmline engine install
    launch:
      model: /var/lib/warmline/model.gguf
      replicas: 1
      slots: 2
      context: 32k
    # Engines that you run yourself, beside or instead of that:
    # workers: [http://127.0.0.1:8001]
