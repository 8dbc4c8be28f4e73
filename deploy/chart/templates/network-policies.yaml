{{- if .Values.networkPolicy.enabled }}
{{- $fronts := list (dict "podSelector" (dict "matchLabels" (include "warmline.selector" (list . "front") | fromYaml))) }}
{{- $admins := .Values.networkPolicy.admins }}
{{- if and $admins .Values.prometheus.enabled }}
  {{- $admins = append $admins (dict "podSelector" (dict "matchLabels" (include "warmline.selector" (list . "prometheus") | fromYaml))) }}
{{- end }}
{{- /* For each component, who may reach each of its ports. */}}
{{- $allowed := dict "front" (dict "8080" .Values.networkPolicy.clients "9464" $admins) }}
{{- if .Values.hosts.enabled }}{{ $_ := set $allowed "host" (dict "8080" $fronts "9464" $admins) }}{{ end }}
{{- if .Values.valkey.enabled }}{{ $_ := set $allowed "valkey" (dict "6379" $fronts) }}{{ end }}
{{- range $component, $ports := $allowed }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: {{ $.Release.Name }}-{{ $component }}}
spec:
  podSelector:
    matchLabels: { {{- include "warmline.selector" (list $ $component) -}} }
  policyTypes: [Ingress]
  ingress:
    {{- range $port, $peers := $ports }}
    - ports: [{port: {{ $port }}}]
      {{- with $peers }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
