# Fronts, GPU hosts, Valkey and Prometheus, for those who use kustomize. docs/cluster.md lists what an overlay must supply.
# rendered.yaml is the chart's output, and is not edited by hand:
#   helm template warmline deploy/chart -f deploy/chart/examples/hosts.yaml > deploy/kubernetes/rendered.yaml
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs: {app.kubernetes.io/part-of: warmline}
    includeTemplates: true
resources: [rendered.yaml]

# So that an overlay can choose the model without a patch.
configMapGenerator:
  - name: warmline-model
    literals:
      - MODEL_URL=https://huggingface.co/Qwen/Qwen2.5-1.5B-Instruct-GGUF/resolve/main/qwen2.5-1.5b-instruct-q4_k_m.gguf
patches:
  - target: {kind: StatefulSet}
    patch: |
      - {op: remove, path: /spec/template/spec/initContainers/0/env}
      - {op: add, path: /spec/template/spec/initContainers/0/envFrom, value: [{configMapRef: {name: warmline-model}}]}
