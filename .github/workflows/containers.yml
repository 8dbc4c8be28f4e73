# Runs Compose and a Kubernetes cluster on the real base images, which change without this repository changing.
name: containers

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: containers-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        suite: [compose, kubernetes]
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # The cluster's namespaces need root. The runner's conda installs the tests' tools.
      - run: sudo env "PATH=$PATH:$CONDA/bin" WARMLINE_IMAGES=real "scripts/test-${{ matrix.suite }}.sh"
