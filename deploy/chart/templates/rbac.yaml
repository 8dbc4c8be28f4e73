{{- /* The fronts may read EndpointSlices where they watch a Service, and nothing else. RBAC cannot narrow that to one Service. */}}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ .Release.Name }}-front}
automountServiceAccountToken: false
{{- range (include "warmline.watched" . | fromJson).namespaces }}
{{- $metadata := dict "name" (printf "%s-front" $.Release.Name) }}
{{- $subject := dict "kind" "ServiceAccount" "name" $metadata.name }}
{{- if . }}
  {{- $metadata = dict "name" (printf "%s.%s" $metadata.name $.Release.Namespace) "namespace" . }}
  {{- $_ := set $subject "namespace" $.Release.Namespace }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $metadata.name }}}
subjects: {{- list $subject | toYaml | nindent 2 }}
{{- end }}
