{{- if .Values.prometheus.enabled }}
{{- $name := printf "%s-prometheus" .Release.Name }}
{{- $selector := include "warmline.selector" (list . "prometheus") }}
{{- $config := include "warmline.prometheusConfig" . }}
{{- $alerts := .Files.Get "files/alerts.yml" }}
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ $name }}}
data:
  prometheus.yml: |
    {{- $config | nindent 4 }}
  alerts.yml: |
    {{- $alerts | trim | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ $name }}}
spec:
  replicas: 1
  selector:
    matchLabels: { {{- $selector -}} }
  template:
    metadata:
      labels: { {{- $selector }}, app.kubernetes.io/part-of: warmline}
      annotations:
        checksum/config: {{ cat $config $alerts | sha256sum }}
    spec:
      automountServiceAccountToken: false
      {{- include "warmline.pod" (list . 65534) | nindent 6 }}
      containers:
        - name: prometheus
          image: {{ .Values.prometheus.image | quote }}
          args:
            - --config.file=/etc/prometheus/prometheus.yml
            - --storage.tsdb.path=/prometheus
            - --storage.tsdb.retention.size=4GB
          ports:
            - {name: web, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /-/ready, port: web}
          resources: {{- toYaml .Values.prometheus.resources | nindent 12 }}
          {{- include "warmline.unprivileged" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/prometheus}
            - {name: secret, mountPath: /secret}
            - {name: data, mountPath: /prometheus}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        - name: secret
          secret:
            secretName: {{ include "warmline.secret" . }}
            items:
              - {key: ADMIN_TOKEN, path: ADMIN_TOKEN}
        - name: data
          emptyDir: {sizeLimit: 8Gi}
---
apiVersion: v1
kind: Service
metadata: {name: {{ $name }}}
spec:
  selector: { {{- $selector -}} }
  ports:
    - {name: web, port: 9090, targetPort: web}
{{- end }}
