# docs/cluster.md walks through both shapes. Objects are named after the release.

# Required: the `warmline` stage of deploy/Dockerfile, with a tag or a digest. `latest` is refused.
image: ""
imagePullSecrets: [] # as [{name: ...}]

# The Secret whose entries are the files of /secret. Unset: the one named after the release. It needs ADMIN_TOKEN,
# CLUSTER_SECRET and whatever `config` reads, VALKEY_PASSWORD with Valkey, and HOST_KEY with hosts.
secret: ""

# The fronts' settings, as in docs/configuration.md. The chart sets the addresses and the data folder.
config:
  models: []
  tenants:
    - {name: default, api_key: "${file:/secret/API_KEY}"}
  threads: 2 # the default would count the node's cores
  index: {max_size: 2GiB}

# The replicas of warmline that take clients' requests.
fronts:
  replicas: 3
  service: {type: ClusterIP, annotations: {}}
  terminationGracePeriodSeconds: 630 # 10 s for the Service to drop the pod, and timeouts.drain
  dataSize: 8Gi
  resources:
    requests: {cpu: "1", memory: 1Gi}
    limits: {memory: 3Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

# Pods that each have a llama-server, a warmline beside it, and a volume for its saved caches.
hosts:
  enabled: false
  replicas: 2
  # Clients ask for this name. An entry of `config.models` with the same name gives it aliases, a fallback and so on.
  model: default
  modelUrl: "" # required: one GGUF file
  # The hosts' settings, and those of their one model, such as `paging`.
  config:
    threads: 2
    snapshots: {max_size: 400GiB, memory: 12GiB}
  modelConfig: {}
  storage: {className: "", size: 500Gi} # no class: the cluster's default
  sharedMemory: 12Gi # at least snapshots.memory
  terminationGracePeriodSeconds: 720 # timeouts.drain for turns and the handover, and time to save the slots
  resources:
    requests: {cpu: "1", memory: 1Gi}
    limits: {memory: 16Gi} # snapshots in /dev/shm count as the memory of the container that writes them
  engine:
    image: "" # required: the `engine` stage of deploy/Dockerfile
    slots: 4
    context: 32768 # tokens for each slot
    args: []
    env: []
    gpus: 1
    gpuResource: nvidia.com/gpu
    # The engine is restarted after this long without progress. One batch, or one save, must take less.
    frozenAfterSeconds: 300
    resources:
      requests: {cpu: "2", memory: 8Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  affinity: {}
  priorityClassName: ""

# Through it the fronts share stored Responses, and where each conversation is. For your own, set config.cluster.valkey.
valkey:
  enabled: true
  image: valkey/valkey:9
  maxMemory: 2gb
  resources:
    requests: {cpu: 250m, memory: 3Gi}
    limits: {memory: 3Gi}

# A ServiceMonitor and a PrometheusRule. Give them the labels by which your Prometheus selects such objects.
prometheusOperator:
  enabled: false
  labels: {}

# A Prometheus with the alerts, for a cluster that has none.
prometheus:
  enabled: false
  image: prom/prometheus:v3.5.0
  interval: 15s
  resources:
    requests: {cpu: 100m, memory: 512Mi}
    limits: {memory: 2Gi}

# Only the fronts may reach the hosts' API and Valkey. The lists hold NetworkPolicy peers, and an empty one allows all.
networkPolicy:
  enabled: true
  clients: [] # who may reach the API
  admins: [] # who may reach the admin port, and so scrape it

# KEDA scales each model's engines by the requests that run or wait. See examples/vllm.yaml.
autoscaling:
  prometheusUrl: "" # unset: the chart's own Prometheus
  models: []
