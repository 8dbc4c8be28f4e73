---
# Source: warmline/templates/network-policies.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: warmline-front}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: warmline-front}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080}]
    - ports: [{port: 9464}]
---
# Source: warmline/templates/network-policies.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: warmline-host}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: warmline-host}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080}]
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: warmline-front
    - ports: [{port: 9464}]
---
# Source: warmline/templates/network-policies.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: warmline-valkey}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: warmline-valkey}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 6379}]
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: warmline-front

---
# Source: warmline/templates/budgets.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: warmline-front}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: warmline-front}
---
# Source: warmline/templates/budgets.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: warmline-host}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: warmline-host}

---
# Source: warmline/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata: {name: warmline-front}
automountServiceAccountToken: false
---
# Source: warmline/templates/fronts.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: warmline-front}
data:
  warmline.yaml: |
    admin_listen: 0.0.0.0:9464
    admin_token: ${file:/secret/ADMIN_TOKEN}
    cluster:
      secret: ${file:/secret/CLUSTER_SECRET}
      valkey: redis://:${file:/secret/VALKEY_PASSWORD}@warmline-valkey:6379
    data_dir: /data/warmline
    index:
      max_size: 2GiB
    listen: 0.0.0.0:8080
    models:
    - discovery:
      - api_key: ${file:/secret/HOST_KEY}
        engine: warmline
        kubernetes:
          service: warmline-host
      name: default
    snapshots:
      enabled: false
    tenants:
    - api_key: ${file:/secret/API_KEY}
      name: default
    threads: 2
---
# Source: warmline/templates/hosts.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: warmline-host}
data:
  warmline.yaml: |
    admin_listen: 0.0.0.0:9464
    admin_token: ${file:/secret/ADMIN_TOKEN}
    data_dir: /data/warmline
    listen: 0.0.0.0:8080
    models:
    - name: default
      workers:
      - engine: llama
        url: http://127.0.0.1:8001
    snapshots:
      dir: /data/kv
      max_size: 400GiB
      memory: 12GiB
    tenants:
    - api_key: ${file:/secret/HOST_KEY}
      front: true
      name: front
    threads: 2
  engine-alive.sh: |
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
---
# Source: warmline/templates/prometheus.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: warmline-prometheus}
data:
  prometheus.yml: |
    global: {scrape_interval: 15s, evaluation_interval: 15s}
    rule_files: [alerts.yml]
    scrape_configs:
      - job_name: warmline-front
        authorization: {credentials_file: /secret/ADMIN_TOKEN}
        dns_sd_configs:
          - {names: [warmline-front-metrics], type: A, port: 9464, refresh_interval: 15s}
        relabel_configs:
          - {target_label: tier, replacement: front}
      - job_name: warmline
        authorization: {credentials_file: /secret/ADMIN_TOKEN}
        dns_sd_configs:
          - {names: [warmline-host-metrics], type: A, port: 9464, refresh_interval: 15s}
        relabel_configs:
          - {target_label: tier, replacement: host}
  alerts.yml: |
    # Alerts for the scrape jobs "warmline" and "warmline-front". docs/operating.md says what to do about each.
    # A turn passes both a front and a host, so a rule about turns reads one of them, by the label `tier` (docs/cluster.md).
    groups:
      - name: warmline-service
        rules:
          - alert: WarmlineDown
            expr: up{job=~"warmline|warmline-front"} == 0
            for: 2m
            labels: {severity: critical}
            annotations:
              summary: "{{ $labels.instance }} cannot be scraped."

          # If discovery lists no worker, only the model's state tells of it.
          - alert: WarmlineModelDown
            expr: >-
              sum by (instance, model) (warmline_worker_up{tier!="host"}) == 0
              or sum by (instance, model) (warmline_model_state{state=~"failed|down", tier!="host"}) > 0
            for: 2m
            labels: {severity: critical}
            annotations:
              summary: "No worker of {{ $labels.model }} is up."

          # A host's last engine is not its model's last.
          - alert: WarmlineWorkerDown
            expr: >-
              warmline_worker_up{tier="host"} == 0
              or warmline_worker_up == 0 and on (instance, model) sum by (instance, model) (warmline_worker_up) > 0
            for: 5m
            labels: {severity: warning}
            annotations:
              summary: "{{ $labels.worker }} is down."

          - alert: WarmlineWorkerRestarting
            expr: increase(warmline_worker_restarts_total[15m]) > 2.5
            labels: {severity: warning}
            annotations:
              summary: "{{ $labels.worker }} keeps restarting."

          # A request that is refused before it is read has no model. Those are set against all of the instance's requests.
          - alert: WarmlineRequestsFailing
            expr: |
              sum by (instance, model) (rate(warmline_requests_total{model!="", status=~"5..|429", tier!="host"}[5m]))
                / sum by (instance, model) (rate(warmline_requests_total[5m])) > 0.05
              or sum by (instance) (rate(warmline_requests_total{model="", status=~"5..|429", tier!="host"}[5m]))
                / sum by (instance) (rate(warmline_requests_total[5m])) > 0.05
            for: 10m
            labels: {severity: critical}
            annotations:
              summary: "{{ $value | humanizePercentage }} of the requests{{ with $labels.model }} for {{ . }}{{ end }} fail."

          - alert: WarmlineQueueSlow
            expr: histogram_quantile(0.9, sum by (instance, model, le) (rate(warmline_queue_wait_seconds_bucket[10m]))) > 25
            for: 15m
            labels: {severity: warning}
            annotations:
              summary: "A tenth of the turns of {{ $labels.model }} wait over 25 s for a slot."

          # Conversations stay with their workers, so a quiet fleet is uneven by design. This asks for a busy one.
          - alert: WarmlineFleetLopsided
            expr: |
              max by (model) (
                sum by (model, worker) (avg_over_time(warmline_worker_requests{tier!="host"}[15m]))
                  / max by (model, worker) (min_over_time(warmline_worker_weight{tier!="host"}[15m]) > 0)
              ) > 4 * min by (model) (
                sum by (model, worker) (avg_over_time(warmline_worker_requests{tier!="host"}[15m]))
                  / max by (model, worker) (min_over_time(warmline_worker_weight{tier!="host"}[15m]) > 0)
              ) + 4
            for: 15m
            labels: {severity: warning}
            annotations:
              summary: "One worker of {{ $labels.model }} serves over four times as much as another, for its weight."

      - name: warmline-cache
        rules:
          - alert: WarmlineCacheMissing
            expr: |
              (sum by (instance, model, reason) (increase(warmline_cache_misses_total{tier!="host"}[30m])) >= 10)
                / ignoring (reason) group_left sum by (instance, model) (increase(warmline_turns_total[30m])) > 0.2
            for: 10m
            labels: {severity: warning}
            annotations:
              summary: "{{ $value | humanizePercentage }} of the turns of {{ $labels.model }} miss: {{ $labels.reason }}."

          - alert: WarmlineReuseBelowPrediction
            expr: |
              increase(warmline_reported_reuse_tokens_total{tier!="front"}[30m])
                / (increase(warmline_predicted_reuse_tokens_total[30m]) > 50000) < 0.8
            for: 10m
            labels: {severity: warning}
            annotations:
              summary: "The engines of {{ $labels.model }} reuse {{ $value | humanizePercentage }} of what was predicted."

          - alert: WarmlineSnapshotBudgetTooSmall
            expr: |
              sum by (instance) (warmline_snapshot_bytes / warmline_snapshot_budget_bytes) > 0.8
                and sum by (instance) (increase(warmline_cache_misses_total{reason="evicted"}[1h])) >= 10
            for: 10m
            labels: {severity: warning}
            annotations:
              summary: "Conversations come back after their snapshots were evicted."

          - alert: WarmlineSnapshotsFailing
            expr: increase(warmline_snapshot_operations_total{outcome!="ok"}[15m]) > 0
            labels: {severity: warning}
            annotations:
              summary: "A snapshot {{ $labels.operation }} ended as {{ $labels.outcome }}."

          - alert: WarmlineCacheStepFailing
            expr: increase(warmline_cache_failures_total[15m]) >= 5
            labels: {severity: warning}
            annotations:
              summary: "The cache step {{ $labels.step }} keeps failing."

          - alert: WarmlineIndexFailing
            expr: increase(warmline_index_errors_total[15m]) > 0
            labels: {severity: warning}
            annotations:
              summary: "Reads or writes of the index fail."
---
# Source: warmline/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: warmline-front
rules:
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
---
# Source: warmline/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: warmline-front
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: warmline-front}
subjects:
  - kind: ServiceAccount
    name: warmline-front

---
# Source: warmline/templates/fronts.yaml
apiVersion: v1
kind: Service
metadata:
  name: warmline
spec:
  type: ClusterIP
  selector: {app.kubernetes.io/name: warmline-front}
  ports:
    - {name: api, port: 8080, targetPort: api}

---
# Source: warmline/templates/hosts.yaml
apiVersion: v1
kind: Service
metadata: {name: warmline-host}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: warmline-host}
  ports:
    - {name: api, port: 8080, targetPort: api}

---
# Source: warmline/templates/monitoring.yaml
apiVersion: v1
kind: Service
metadata:
  name: warmline-front-metrics
  labels: {app.kubernetes.io/name: warmline-front}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: warmline-front}
  ports:
    - {name: admin, port: 9464, targetPort: admin}
---
# Source: warmline/templates/monitoring.yaml
apiVersion: v1
kind: Service
metadata:
  name: warmline-host-metrics
  labels: {app.kubernetes.io/name: warmline-host}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: warmline-host}
  ports:
    - {name: admin, port: 9464, targetPort: admin}

---
# Source: warmline/templates/prometheus.yaml
apiVersion: v1
kind: Service
metadata: {name: warmline-prometheus}
spec:
  selector: {app.kubernetes.io/name: warmline-prometheus}
  ports:
    - {name: web, port: 9090, targetPort: web}

---
# Source: warmline/templates/valkey.yaml
apiVersion: v1
kind: Service
metadata: {name: warmline-valkey}
spec:
  selector: {app.kubernetes.io/name: warmline-valkey}
  ports:
    - {name: valkey, port: 6379, targetPort: valkey}

---
# Source: warmline/templates/fronts.yaml
apiVersion: apps/v1
kind: Deployment
metadata: {name: warmline-front}
spec:
  replicas: 3
  selector:
    matchLabels: {app.kubernetes.io/name: warmline-front}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: warmline-front, app.kubernetes.io/part-of: warmline}
      annotations:
        checksum/config: 1a9581e389834fb680153d7b486c06ae1e067dd97afb6cf5fd6e826d18c6089e
    spec:
      serviceAccountName: warmline-front
      automountServiceAccountToken: true
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      terminationGracePeriodSeconds: 630
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: warmline-front}
      containers:
        - name: warmline
          image: "warmline:0.2.0"
          ports:
            - {name: api, containerPort: 8080}
            - {name: admin, containerPort: 9464}
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: "/readyz?started=true", port: admin}
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            preStop:
              exec: {command: [sleep, "10"]}
          resources:
            limits:
              memory: 3Gi
            requests:
              cpu: "1"
              memory: 1Gi
          volumeMounts:
            - {name: config, mountPath: /etc/warmline}
            - {name: secret, mountPath: /secret}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: warmline-front}
        - name: secret
          secret: {secretName: warmline, defaultMode: 288}
        - name: data
          emptyDir: {sizeLimit: 8Gi}
---
# Source: warmline/templates/prometheus.yaml
apiVersion: apps/v1
kind: Deployment
metadata: {name: warmline-prometheus}
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: warmline-prometheus}
  template:
    metadata:
      labels: {app.kubernetes.io/name: warmline-prometheus, app.kubernetes.io/part-of: warmline}
      annotations:
        checksum/config: 0e9d1571f0b61af46ddc01e5d2dc50bc725a8b49a2e46cf6b97e60cfe1575709
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: prometheus
          image: "prom/prometheus:v3.5.0"
          args:
            - --config.file=/etc/prometheus/prometheus.yml
            - --storage.tsdb.path=/prometheus
            - --storage.tsdb.retention.size=4GB
          ports:
            - {name: web, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /-/ready, port: web}
          resources:
            limits:
              memory: 2Gi
            requests:
              cpu: 100m
              memory: 512Mi
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: config, mountPath: /etc/prometheus}
            - {name: secret, mountPath: /secret}
            - {name: data, mountPath: /prometheus}
      volumes:
        - name: config
          configMap: {name: warmline-prometheus}
        - name: secret
          secret:
            secretName: warmline
            items:
              - {key: ADMIN_TOKEN, path: ADMIN_TOKEN}
        - name: data
          emptyDir: {sizeLimit: 8Gi}
---
# Source: warmline/templates/valkey.yaml
apiVersion: apps/v1
kind: Deployment
metadata: {name: warmline-valkey}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: warmline-valkey}
  template:
    metadata:
      labels: {app.kubernetes.io/name: warmline-valkey, app.kubernetes.io/part-of: warmline}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: valkey
          image: "valkey/valkey:9"
          command: [valkey-server]
          args: [--save, "", --maxmemory, 2gb, --maxmemory-policy, allkeys-lru, --requirepass, $(VALKEY_PASSWORD)]
          env:
            - name: VALKEY_PASSWORD
              valueFrom:
                secretKeyRef: {name: warmline, key: VALKEY_PASSWORD}
          ports:
            - {name: valkey, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: valkey}
            periodSeconds: 2
          resources:
            limits:
              memory: 3Gi
            requests:
              cpu: 250m
              memory: 3Gi
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
---
# Source: warmline/templates/hosts.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: warmline-host}
spec:
  replicas: 2
  serviceName: warmline-host
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {app.kubernetes.io/name: warmline-host}
  template:
    metadata:
      labels: {app.kubernetes.io/name: warmline-host, app.kubernetes.io/part-of: warmline}
      annotations:
        checksum/config: 19208c966252298e0d57d4e80df4a532a25eb47eb2e4045a1edad6efeb2f437e
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      terminationGracePeriodSeconds: 720
      tolerations:
      - effect: NoSchedule
        key: nvidia.com/gpu
        operator: Exists
      initContainers:
        - name: model
          image: "warmline:0.2.0"
          command: [sh, -ec]
          args:
            - |
              mkdir -p -m 700 /data/kv /data/home
              cd /data
              [ "$(cat model.url 2>/dev/null)" = "$MODEL_URL" ] && exit
              curl -fL --retry 5 -o model.part "$MODEL_URL"
              mv model.part model.gguf
              echo "$MODEL_URL" > model.url
          env:
            - {name: MODEL_URL, value: "https://huggingface.co/Qwen/Qwen2.5-1.5B-Instruct-GGUF/resolve/main/qwen2.5-1.5b-instruct-q4_k_m.gguf"}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: data, mountPath: /data}
        - name: engine
          image: "warmline-engine:v1.0.0"
          restartPolicy: Always
          args:
            [--model, /data/model.gguf, --host, 127.0.0.1, --port, "8001", --parallel, "4",
             --ctx-size, "131072", --no-kv-unified, --cache-ram, "0", --slot-save-path, /data/kv,
             --ctx-checkpoints, "8"]
          env:
            - {name: LLAMA_ARG_CHECKPOINT_MIN_SPACING_NT, value: "512"}
            - {name: LLAMA_SERVER_SLOTS_DEBUG, value: "1"}
            - {name: LLAMA_SERVER_SLOTS_N_DIFF, value: "-1"}
            - {name: HOME, value: /data/home}
          livenessProbe:
            exec: {command: [sh, /probe/engine-alive.sh, "http://127.0.0.1:8001", "60"]}
            periodSeconds: 60
            timeoutSeconds: 65
            failureThreshold: 5
            terminationGracePeriodSeconds: 5
          resources:
            limits:
              nvidia.com/gpu: 1
            requests:
              cpu: "2"
              memory: 8Gi
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: config, mountPath: /probe}
            - {name: data, mountPath: /data}
            - {name: staging, mountPath: /dev/shm}
            - {name: tmp, mountPath: /tmp}
      containers:
        - name: warmline
          image: "warmline:0.2.0"
          ports:
            - {name: api, containerPort: 8080}
            - {name: admin, containerPort: 9464}
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
            failureThreshold: 1800
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            limits:
              memory: 16Gi
            requests:
              cpu: "1"
              memory: 1Gi
          volumeMounts:
            - {name: config, mountPath: /etc/warmline}
            - {name: secret, mountPath: /secret}
            - {name: data, mountPath: /data}
            - {name: staging, mountPath: /dev/shm}
      volumes:
        - name: config
          configMap: {name: warmline-host}
        - name: secret
          secret:
            secretName: warmline
            defaultMode: 288
            items:
              - {key: ADMIN_TOKEN, path: ADMIN_TOKEN}
              - {key: HOST_KEY, path: HOST_KEY}
        - name: staging
          emptyDir: {medium: Memory, sizeLimit: 12Gi}
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        storageClassName: local-ssd
        resources:
          requests: {storage: 500Gi}
