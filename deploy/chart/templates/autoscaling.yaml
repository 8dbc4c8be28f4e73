{{- /*
The measure is every request of the model: in warmline's queues, in the engines' queues, and running. By waiting requests
alone, a fleet that has just caught up would shrink again. Each front reports every engine, so the engines' own counts
are taken once.
*/}}
{{- range .Values.autoscaling.models }}
{{- $labels := printf "model=%q, namespace=~\"%s|\"" .name $.Release.Namespace }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ .deployment | default (printf "%s-host" $.Release.Name) }}
  {{- with .namespace }}
  namespace: {{ . }}
  {{- end }}
spec:
  {{- if .deployment }}
  scaleTargetRef: {name: {{ .deployment }}}
  {{- else }}
  scaleTargetRef: {kind: StatefulSet, name: {{ $.Release.Name }}-host}
  {{- end }}
  minReplicaCount: {{ int .min }}
  maxReplicaCount: {{ int .max }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        {{- /* One at a time, so that the others have room for its conversations. */}}
        scaleDown:
          stabilizationWindowSeconds: 600
          policies: [{type: Pods, value: 1, periodSeconds: 300}]
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ $.Values.autoscaling.prometheusUrl | default (printf "http://%s-prometheus.%s:9090" $.Release.Name $.Release.Namespace) }}
        threshold: "{{ int .requestsPerPod }}"
        ignoreNullValues: "false" {{- /* no metrics is an error, and no reason to shrink */}}
        query: >-
          sum(warmline_queue_depth{ {{- $labels -}} }) + (
          sum(max by (worker, rank) (warmline_engine_waiting_requests{ {{- $labels -}} } + warmline_engine_running_requests{ {{- $labels -}} }))
          or sum(warmline_worker_requests{ {{- $labels }}, tier!="front"}) or vector(0))
{{- end }}
