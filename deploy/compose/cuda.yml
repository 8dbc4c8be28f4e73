# NVIDIA GPUs: docker compose -f docker-compose.yml -f deploy/compose/cuda.yml up --build
x-worker: &worker
  build:
    args: {BACKEND: cuda}
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: all, capabilities: [gpu, compute, utility]}]

services:
  worker-1:
    <<: *worker
    environment: {CUDA_VISIBLE_DEVICES: "${WORKER_1_GPU:-0}"}
  worker-2:
    <<: *worker
    environment: {CUDA_VISIBLE_DEVICES: "${WORKER_2_GPU:-0}"}
