# AMD GPUs: docker compose -f docker-compose.yml -f deploy/compose/rocm.yml up --build
x-worker: &worker
  build:
    args: {BACKEND: rocm}
  devices: [/dev/kfd, /dev/dri]
  group_add:
    - ${RENDER_GID:?set it to the group that owns /dev/kfd, which stat -c %g /dev/kfd prints}

services:
  worker-1:
    <<: *worker
    environment: {HIP_VISIBLE_DEVICES: "${WORKER_1_GPU:-0}"}
  worker-2:
    <<: *worker
    environment: {HIP_VISIBLE_DEVICES: "${WORKER_2_GPU:-0}"}
