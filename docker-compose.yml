# warmline, two CPU workers, Prometheus and Grafana. docs/operating.md has the settings and the GPU overrides.
name: warmline

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local} # rotates, which the default driver does not

# Compose recreates only the containers whose own settings have changed. So each service that reads what `prepare` makes
# of one of these has it in its environment too.
x-model: &model
  MODEL_URL: ${MODEL_URL:-https://huggingface.co/Qwen/Qwen2.5-1.5B-Instruct-GGUF/resolve/main/qwen2.5-1.5b-instruct-q4_k_m.gguf}
x-token: &token
  WARMLINE_ADMIN_TOKEN: ${WARMLINE_ADMIN_TOKEN:-}

x-worker: &worker
  <<: *service
  build:
    context: .
    dockerfile: deploy/Dockerfile
    target: engine
    args: {ENGINE_VERSION: "${ENGINE_VERSION:-}"}
  init: true
  # warmline's own user, because each of the two reads and deletes the snapshots that the other wrote.
  user: "10001:10001"
  entrypoint: [bash, /etc/warmline/worker.sh, /app/llama-server]
  command:
    - --model
    - /models/current.gguf
    - --host
    - 0.0.0.0
    - --port
    - "8080"
    - --api-key-file
    - /keys/worker-key
    - --parallel
    - ${SLOTS:-2}
    - --ctx-size
    - ${WORKER_CONTEXT:-32768}
    - --no-kv-unified
    - --cache-ram
    - "0"
    - --slot-save-path
    - /kv
    - --ctx-checkpoints # each is part of a snapshot
    - "8"
  environment:
    <<: *model
    LLAMA_ARG_CHECKPOINT_MIN_SPACING_NT: "512" # so that so few still hold one for a retry
    LLAMA_SERVER_SLOTS_DEBUG: "1" # makes /slots give the sampled text, which is why a worker needs a key
    LLAMA_SERVER_SLOTS_N_DIFF: "-1" # or that setting also writes bits of prompts to the log
    LLAMA_ARG_THREADS: # passed on only if it is set
  volumes: ["./deploy/compose:/etc/warmline:ro", "models:/models:ro", "keys:/keys:ro", "kv:/kv", "staging:/dev/shm"]
  healthcheck:
    test: [CMD, curl, -fsS, --noproxy, "*", "http://127.0.0.1:8080/health"]
    interval: 5s
    start_period: 15m
  stop_grace_period: 12m # it waits for warmline
  depends_on:
    prepare: {condition: service_completed_successfully}

services:
  prepare:
    <<: *service
    build: {context: ., dockerfile: deploy/Dockerfile, target: base}
    restart: "no"
    init: true
    user: "10001:10001"
    command: [bash, /etc/warmline/prepare.sh, /models, /keys]
    environment:
      <<: [*model, *token]
      HF_TOKEN: ${HF_TOKEN:-}
    # Mounting kv here first gives it this image's owner, whatever image the workers use.
    volumes: ["./deploy/compose:/etc/warmline:ro", "models:/models", "keys:/keys", "kv:/kv"]

  worker-1: *worker
  worker-2: *worker

  warmline:
    <<: *service
    build:
      context: .
      dockerfile: deploy/Dockerfile
      target: warmline
      args: {PACKAGE: "${WARMLINE_PACKAGE:-}"}
    entrypoint: [bash, /etc/warmline/with-keys.sh, /keys]
    command: [warmline, serve, --config, /etc/warmline/warmline.yaml]
    environment:
      <<: [*model, *token]
      ALLOWED_HOST: ${ALLOWED_HOST:-localhost}
      SNAPSHOTS_MAX_SIZE: ${SNAPSHOTS_MAX_SIZE:-16GiB}
    ports:
      - 127.0.0.1:${API_PORT:-8080}:8080
      - 127.0.0.1:${ADMIN_PORT:-9464}:9464
    # It hashes the workers' model, so that their snapshots outlast their restarts.
    volumes:
      - ./deploy/compose:/etc/warmline:ro
      - models:/models:ro
      - keys:/keys:ro
      - kv:/kv
      - staging:/dev/shm
      - data:/var/lib/warmline
    # timeouts.drain, and time to save the frontiers.
    stop_grace_period: 12m
    depends_on:
      prepare: {condition: service_completed_successfully}
      worker-1: {condition: service_healthy}
      worker-2: {condition: service_healthy}

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.size=2GB
      - --web.listen-address=0.0.0.0:9090
    group_add: ["10001"] # to read the admin token
    ports:
      - 127.0.0.1:${PROMETHEUS_PORT:-9090}:9090
    volumes:
      - ./deploy/compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./dashboards/prometheus:/etc/prometheus/rules:ro
      - keys:/keys:ro
      - prometheus:/prometheus
    depends_on:
      prepare: {condition: service_completed_successfully}

  grafana:
    <<: *service
    image: grafana/grafana:12.3.1
    environment:
      # Anyone who reaches the port may look, and there is no account with a default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/boards/cache.json
    ports:
      - 127.0.0.1:${GRAFANA_PORT:-3000}:3000
    volumes:
      - ./deploy/compose/grafana-source.yml:/etc/grafana/provisioning/datasources/warmline.yml:ro
      - ./deploy/compose/grafana-boards.yml:/etc/grafana/provisioning/dashboards/warmline.yml:ro
      - ./dashboards/grafana:/etc/grafana/boards:ro
    depends_on: [prometheus]

volumes:
  data:
  keys:
  kv:
  models:
  prometheus:
  staging: # memory through which snapshots pass between warmline and the workers
    driver_opts: {type: tmpfs, device: tmpfs, o: mode=1777}
