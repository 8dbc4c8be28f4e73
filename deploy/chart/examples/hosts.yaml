# Fronts with llama.cpp hosts, and a Prometheus. deploy/kubernetes is rendered from these values.
image: warmline:0.2.0
hosts:
  enabled: true
  modelUrl: https://huggingface.co/Qwen/Qwen2.5-1.5B-Instruct-GGUF/resolve/main/qwen2.5-1.5b-instruct-q4_k_m.gguf
  storage: {className: local-ssd}
  engine: {image: "warmline-engine:v1.0.0"}
prometheus: {enabled: true}
