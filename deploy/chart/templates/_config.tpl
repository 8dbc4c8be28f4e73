{{/* The settings that the pods' ports and volumes depend on. */}}
{{- define "warmline.fixed" -}}
listen: 0.0.0.0:8080
admin_listen: 0.0.0.0:9464
admin_token: ${file:/secret/ADMIN_TOKEN}
data_dir: /data/warmline
{{- end }}

{{- define "warmline.frontConfig" -}}
{{- $config := mergeOverwrite (deepCopy .Values.config) (include "warmline.fixed" . | fromYaml) }}
{{- $cluster := dict "secret" "${file:/secret/CLUSTER_SECRET}" }}
{{- if .Values.valkey.enabled }}
  {{- $_ := set $cluster "valkey" (printf "redis://:${file:/secret/VALKEY_PASSWORD}@%s-valkey:6379" .Release.Name) }}
{{- end }}
{{- $config = mergeOverwrite (dict "cluster" $cluster "snapshots" (dict "enabled" false)) $config }}
{{- if .Values.hosts.enabled }}
  {{- $model := dict "name" .Values.hosts.model }}
  {{- $others := list }}
  {{- range $config.models }}
    {{- if eq .name $model.name }}{{ $model = . }}{{ else }}{{ $others = append $others . }}{{ end }}
  {{- end }}
  {{- $service := dict "service" (printf "%s-host" .Release.Name) }}
  {{- $hosts := dict "kubernetes" $service "engine" "warmline" "api_key" "${file:/secret/HOST_KEY}" }}
  {{- $_ := set $model "discovery" (append ($model.discovery | default list) $hosts) }}
  {{- $_ := set $config "models" (prepend $others $model) }}
{{- end }}
{{- toYaml $config }}
{{- end }}

{{- define "warmline.hostConfig" -}}
{{- $engine := dict "url" "http://127.0.0.1:8001" "engine" "llama" }}
{{- $model := mergeOverwrite (deepCopy .Values.hosts.modelConfig) (dict "name" .Values.hosts.model "workers" (list $engine)) }}
{{- $front := dict "name" "front" "api_key" "${file:/secret/HOST_KEY}" "front" true }}
{{- $own := dict "models" (list $model) "tenants" (list $front) "snapshots" (dict "dir" "/data/kv") }}
{{- mergeOverwrite (deepCopy .Values.hosts.config) (include "warmline.fixed" . | fromYaml) $own | toYaml }}
{{- end }}

{{/* {"namespaces": [...]} in which the fronts watch a Service. "" is their own. */}}
{{- define "warmline.watched" -}}
{{- $namespaces := list }}
{{- range (include "warmline.frontConfig" . | fromYaml).models }}
  {{- range .discovery }}
    {{- with .kubernetes }}
      {{- $namespace := .namespace | default "" }}
      {{- $namespaces = append $namespaces (ternary "" $namespace (eq $namespace $.Release.Namespace)) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- dict "namespaces" (uniq $namespaces) | toJson }}
{{- end }}

{{/* A headless Service names every pod, so Prometheus needs no access to the Kubernetes API. */}}
{{- define "warmline.prometheusConfig" -}}
global: {scrape_interval: {{ .Values.prometheus.interval }}, evaluation_interval: {{ .Values.prometheus.interval }}}
rule_files: [alerts.yml]
scrape_configs:
{{- range include "warmline.tiers" . | splitList " " }}
  - job_name: {{ include "warmline.job" (list $ .) }}
    authorization: {credentials_file: /secret/ADMIN_TOKEN}
    dns_sd_configs:
      - {names: [{{ $.Release.Name }}-{{ . }}-metrics], type: A, port: 9464, refresh_interval: {{ $.Values.prometheus.interval }}}
    {{- if $.Values.hosts.enabled }}
    relabel_configs:
      - {target_label: tier, replacement: {{ . }}}
    {{- end }}
{{- end }}
{{- end }}
