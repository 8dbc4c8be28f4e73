{{- if .Values.hosts.enabled }}
{{- $hosts := .Values.hosts }}
{{- $engine := $hosts.engine }}
{{- $name := printf "%s-host" .Release.Name }}
{{- $selector := include "warmline.selector" (list . "host") }}
{{- $config := include "warmline.hostConfig" . }}
{{- $isScaled := false }}
{{- range .Values.autoscaling.models }}{{ $isScaled = or $isScaled (not .deployment) }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ $name }}}
data:
  warmline.yaml: |
    {{- $config | nindent 4 }}
  engine-alive.sh: |
    {{- .Files.Get "files/engine-alive.sh" | trim | nindent 4 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: {{ $name }}}
spec:
  {{- if not $isScaled }}
  replicas: {{ int $hosts.replicas }}
  {{- end }}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  {{- /* In a rolling update, the fronts must have probed a restarted host before the next one hands over to it. */}}
  minReadySeconds: 10
  selector:
    matchLabels: { {{- $selector -}} }
  template:
    metadata:
      labels: { {{- $selector }}, app.kubernetes.io/part-of: warmline}
      annotations: {{- merge (dict "checksum/config" (sha256sum $config)) $hosts.podAnnotations | toYaml | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- include "warmline.pod" (list . 10001) | nindent 6 }}
      {{- include "warmline.scheduling" $hosts | nindent 6 }}
      initContainers:
        - name: model
          image: {{ .Values.image | quote }}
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
            - {name: MODEL_URL, value: {{ $hosts.modelUrl | quote }}}
          {{- include "warmline.unprivileged" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
        {{- /* A sidecar is stopped last, so it is still there when warmline saves its slots. */}}
        - name: engine
          image: {{ $engine.image | quote }}
          restartPolicy: Always
          args:
            [--model, /data/model.gguf, --host, 127.0.0.1, --port, "8001", --parallel, "{{ int $engine.slots }}",
             --ctx-size, "{{ mul $engine.slots $engine.context }}", --no-kv-unified, --cache-ram, "0", --slot-save-path, /data/kv,
             --ctx-checkpoints, "8"{{ range $engine.args }}, {{ quote . }}{{ end }}]
          env:
            - {name: LLAMA_ARG_CHECKPOINT_MIN_SPACING_NT, value: "512"}
            - {name: LLAMA_SERVER_SLOTS_DEBUG, value: "1"}
            - {name: LLAMA_SERVER_SLOTS_N_DIFF, value: "-1"} {{- /* or the line above would put prompts' tokens in its log */}}
            {{- /* The GPU libraries keep compiled kernels there. On the volume, they outlast the pod. */}}
            - {name: HOME, value: /data/home}
            {{- with $engine.env }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- /* A startup probe would hold warmline back while the model loads, so this one passes meanwhile. */}}
          {{- $period := div $engine.frozenAfterSeconds 5 }}
          livenessProbe:
            exec: {command: [sh, /probe/engine-alive.sh, "http://127.0.0.1:8001", "{{ $period }}"]}
            periodSeconds: {{ $period }}
            timeoutSeconds: {{ add $period 5 }}
            failureThreshold: 5
            terminationGracePeriodSeconds: 5 {{- /* a frozen engine ignores SIGTERM */}}
          {{- $gpus := ternary (dict "limits" (dict $engine.gpuResource $engine.gpus)) dict (gt (int $engine.gpus) 0) }}
          resources: {{- mergeOverwrite $gpus $engine.resources | toYaml | nindent 12 }}
          {{- include "warmline.unprivileged" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /probe}
            - {name: data, mountPath: /data}
            - {name: staging, mountPath: /dev/shm}
            - {name: tmp, mountPath: /tmp}
      containers:
        - {{ include "warmline.container" . | indent 10 | trim }}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
            failureThreshold: 1800 {{- /* the first start after an upgrade may convert the snapshots */}}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{- toYaml $hosts.resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/warmline}
            - {name: secret, mountPath: /secret}
            - {name: data, mountPath: /data}
            - {name: staging, mountPath: /dev/shm}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        {{- /* A host gets only the entries that its config reads, and so none of the clients' keys. */}}
        - name: secret
          secret:
            secretName: {{ include "warmline.secret" . }}
            defaultMode: 288
            items:
              {{- range regexFindAll "\\$\\{file:/secret/[\\w.-]+" $config -1 | uniq }}
              - {key: {{ base . }}, path: {{ base . }}}
              {{- end }}
        - name: staging
          emptyDir: {medium: Memory, sizeLimit: {{ $hosts.sharedMemory }}}
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $hosts.storage.className }}
        storageClassName: {{ . }}
        {{- end }}
        resources:
          requests: {storage: {{ $hosts.storage.size }}}
---
apiVersion: v1
kind: Service
metadata: {name: {{ $name }}}
spec:
  clusterIP: None
  selector: { {{- $selector -}} }
  ports:
    - {name: api, port: 8080, targetPort: api}
{{- end }}
