{{/* The labels that select a component's pods. Takes (list $ "front"). A workload's selector can never change. */}}
{{- define "warmline.selector" -}}
app.kubernetes.io/name: {{ (first .).Release.Name }}-{{ last . }}
{{- end }}

{{- define "warmline.secret" -}}
{{ .Values.secret | default .Release.Name }}
{{- end }}

{{/* The components that run warmline, with a space between. */}}
{{- define "warmline.tiers" -}}
front{{ if .Values.hosts.enabled }} host{{ end }}
{{- end }}

{{/* The scrape job of a tier. Takes (list $ "front"). */}}
{{- define "warmline.job" -}}
warmline{{ if and (first .).Values.hosts.enabled (eq (last .) "front") }}-front{{ end }}
{{- end }}

{{/* What every pod has, for the restricted Pod Security Standard. Takes (list $ USER_ID). */}}
{{- define "warmline.pod" -}}
enableServiceLinks: false
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: {{ last . }}
  runAsGroup: {{ last . }}
  fsGroup: {{ last . }}
  fsGroupChangePolicy: OnRootMismatch {{- /* or each start of a host would open its snapshots to the group */}}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "warmline.unprivileged" -}}
securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}

{{/* Where and how long the pods of a tier run. Takes its values. */}}
{{- define "warmline.scheduling" -}}
terminationGracePeriodSeconds: {{ int .terminationGracePeriodSeconds }}
{{- range $key, $value := pick . "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- if $value }}
{{ toYaml (dict $key $value) }}
{{- end }}
{{- end }}
{{- end }}

{{/* What warmline's container has in both tiers. */}}
{{- define "warmline.container" -}}
name: warmline
image: {{ .Values.image | quote }}
ports:
  - {name: api, containerPort: 8080}
  - {name: admin, containerPort: 9464}
livenessProbe:
  httpGet: {path: /healthz, port: admin}
  timeoutSeconds: 5
{{ include "warmline.unprivileged" . }}
{{- end }}
