# warmline before the vLLM pods of the Service `vllm`, with the Prometheus operator and KEDA.
image: registry.example/warmline:0.2.0
config:
  models:
    - name: m
      discovery:
        - kubernetes: {service: vllm, namespace: ml}
          max_concurrent: 32 # for each front, so 96 for each pod
prometheusOperator:
  enabled: true
  labels: {release: kube-prometheus-stack}
networkPolicy:
  admins:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
autoscaling:
  prometheusUrl: http://prometheus-operated.monitoring:9090
  models:
    - {name: m, deployment: vllm, namespace: ml, min: 2, max: 16, requestsPerPod: 48}
