apiVersion: apps/v1
kind: StatefulSet
metadata: {name: warmline-host}
spec:
  replicas: 2
  serviceName: warmline-host
  podManagementPolicy: Parallel
  # In a rolling update, the fronts must have found a restarted host before the next one hands over to it.
  minReadySeconds: 45
  selector:
    matchLabels: {app.kubernetes.io/name: warmline-host}
  template:
    metadata:
      labels: {app.kubernetes.io/name: warmline-host}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 720 # timeouts.drain for turns and the handover, and time to save the frontiers
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch # or each start would open the snapshots to the group
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      initContainers:
        - name: model
          image: warmline
          command: [sh, -ec]
          args:
            - |
              mkdir -p -m 700 /data/kv
              cd /data
              [ "$(cat model.url 2>/dev/null)" = "$MODEL_URL" ] && exit
              curl -fL --retry 5 -o model.part "$MODEL_URL"
              mv model.part model.gguf
              echo "$MODEL_URL" > model.url
          envFrom:
            - configMapRef: {name: warmline-model}
          securityContext:
            {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: data, mountPath: /data}
        # A sidecar is stopped last, so it is still there when warmline saves its slots.
        - name: engine
          image: warmline-engine
          restartPolicy: Always
          args:
            [--model, /data/model.gguf, --host, 127.0.0.1, --port, "8001", --parallel, "4", --ctx-size, "131072",
             --no-kv-unified, --cache-ram, "0", --slot-save-path, /data/kv, --ctx-checkpoints, "8"]
          env:
            - {name: LLAMA_ARG_CHECKPOINT_MIN_SPACING_NT, value: "512"}
            - {name: LLAMA_SERVER_SLOTS_DEBUG, value: "1"}
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {nvidia.com/gpu: 1}
          securityContext:
            {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: staging, mountPath: /dev/shm}
      containers:
        - name: warmline
          image: warmline
          env:
            - name: ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: warmline, key: ADMIN_TOKEN}
            - name: HOST_KEY
              valueFrom:
                secretKeyRef: {name: warmline, key: HOST_KEY}
          ports:
            - {name: api, containerPort: 8080}
            - {name: admin, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
            failureThreshold: 1800 # the first start after an upgrade may convert the snapshots
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 16Gi}
          securityContext:
            {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: config, mountPath: /etc/warmline}
            - {name: data, mountPath: /data}
            - {name: staging, mountPath: /dev/shm}
      volumes:
        # Snapshots pass through it. A file counts as memory of the container that writes it.
        - name: staging
          emptyDir: {medium: Memory, sizeLimit: 12Gi}
        - name: config
          configMap: {name: warmline-host}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        storageClassName: local-ssd
        resources:
          requests: {storage: 500Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: warmline-host}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: warmline-host}
---
# The name that the fronts resolve. It lists the hosts that are ready.
apiVersion: v1
kind: Service
metadata: {name: warmline-host}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: warmline-host}
  ports:
    - {name: api, port: 8080, targetPort: api}
---
apiVersion: v1
kind: Service
metadata: {name: warmline-host-metrics}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: warmline-host}
  ports:
    - {name: admin, port: 9464, targetPort: admin}
