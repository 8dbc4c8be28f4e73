{{- $name := printf "%s-front" .Release.Name }}
{{- $selector := include "warmline.selector" (list . "front") }}
{{- $config := include "warmline.frontConfig" . }}
{{- $watched := (include "warmline.watched" . | fromJson).namespaces }}
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ $name }}}
data:
  warmline.yaml: |
    {{- $config | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ $name }}}
spec:
  replicas: {{ int .Values.fronts.replicas }}
  selector:
    matchLabels: { {{- $selector -}} }
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: { {{- $selector }}, app.kubernetes.io/part-of: warmline}
      annotations: {{- merge (dict "checksum/config" (sha256sum $config)) .Values.fronts.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: {{ not (empty $watched) }}
      {{- include "warmline.pod" (list . 10001) | nindent 6 }}
      {{- include "warmline.scheduling" .Values.fronts | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { {{- $selector -}} }
      containers:
        - {{ include "warmline.container" . | indent 10 | trim }}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
            failureThreshold: 60
          {{- /* A front that has no workers stays ready, so that clients get its 503 and not a refused connection. */}}
          readinessProbe:
            httpGet: {path: "/readyz?started=true", port: admin}
            periodSeconds: 2
            timeoutSeconds: 5
          {{- /* A draining front refuses new requests, so the Service must have dropped it first. */}}
          lifecycle:
            preStop:
              exec: {command: [sleep, "10"]}
          resources: {{- toYaml .Values.fronts.resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/warmline}
            - {name: secret, mountPath: /secret}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        - name: secret
          secret: {secretName: {{ include "warmline.secret" . }}, defaultMode: 288} {{- /* 0440 */}}
        - name: data
          emptyDir: {sizeLimit: {{ .Values.fronts.dataSize }}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  {{- with .Values.fronts.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.fronts.service.type }}
  selector: { {{- $selector -}} }
  ports:
    - {name: api, port: 8080, targetPort: api}
