{{- range include "warmline.tiers" . | splitList " " }}
{{- $selector := include "warmline.selector" (list $ .) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $.Release.Name }}-{{ . }}-metrics
  labels: { {{- $selector -}} }
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { {{- $selector -}} }
  ports:
    - {name: admin, port: 9464, targetPort: admin}
{{- if $.Values.prometheusOperator.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $.Release.Name }}-{{ . }}
  labels: {{- toYaml $.Values.prometheusOperator.labels | nindent 4 }}
spec:
  selector:
    matchLabels: { {{- $selector -}} }
  endpoints:
    - port: admin
      authorization:
        credentials: {name: {{ include "warmline.secret" $ }}, key: ADMIN_TOKEN}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ include "warmline.job" (list $ .) }}}
        {{- if $.Values.hosts.enabled }}
        - {action: replace, targetLabel: tier, replacement: {{ . }}}
        {{- end }}
{{- end }}
{{- end }}
{{- if .Values.prometheusOperator.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  labels: {{- toYaml .Values.prometheusOperator.labels | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yml" | trim | nindent 2 }}
{{- end }}
