{{- range include "warmline.tiers" . | splitList " " }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: {{ $.Release.Name }}-{{ . }}}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow {{- /* or a pod that cannot start would block its node's drain */}}
  selector:
    matchLabels: { {{- include "warmline.selector" (list $ .) -}} }
{{- end }}
