#!/usr/bin/env bash
# Usage: scripts/test-kubernetes.sh [--vllm] [ARGUMENTS OF pytest]
# Runs a one-node cluster in private namespaces, installs the chart in both shapes, and holds conversations through
# restarts, rolling updates and killed pods. It needs root, on Debian or Ubuntu.
#   --vllm  runs real vLLM on the CPU (4 GB of memory for each of three pods), in place of its recorded stand-in.
# Images are built as by scripts/test-compose.sh, whose help describes WARMLINE_IMAGES and WARMLINE.
set -euo pipefail
scripts=$(dirname "${BASH_SOURCE[0]}")
source "$scripts/lib/common.sh"
source "$scripts/lib/packages.sh"
source "$scripts/lib/python.sh"

KUBERNETES=1.34.3
folder=$CACHE/kubernetes

# fetch_definitions GO_MODULE FILE...: the schemas of an operator's objects, from its source.
fetch_definitions() {
  local go file source
  go=$(type -P go) || { conda_create "$folder/go" go-nocgo && go=$folder/go/bin/go; }
  source=$(cd / && GOPATH=$folder/modules "$go" mod download -modcacherw -json "$1" | sed -n 's/^\t"Dir": "\(.*\)",$/\1/p') ||
    die "Could not download $1."
  for file in "${@:2}"; do cp "$source/$file" "$folder/definitions/"; done
  rm -rf "$folder/modules"
}

install_cluster() {
  say "Installing Kubernetes $KUBERNETES in $folder"
  rm -rf "$folder"
  conda_create "$folder" kubernetes-{server,node,client}="$KUBERNETES" etcd coredns || die "Could not install Kubernetes."
  mkdir "$folder/definitions"
  fetch_definitions github.com/prometheus-operator/prometheus-operator@v0.85.0 \
    example/prometheus-operator-crd/monitoring.coreos.com_{servicemonitors,prometheusrules}.yaml
  fetch_definitions github.com/kedacore/keda/v2@v2.17.2 config/crd/bases/keda.sh_scaledobjects.yaml
  touch "$folder/.installed-$KUBERNETES"
}

case ${1:-} in
  -h | --help) usage && exit ;;
  --vllm) export WARMLINE_TEST_VLLM=1 && shift ;;
esac
[[ $(uname -s) == Linux && $(id -u) == 0 ]] || die "A cluster needs Linux, and root."

install_packages containers kubernetes
install_python_packages test
"$scripts/install-tools.sh"
[[ -e $folder/.installed-$KUBERNETES ]] || install_cluster
if [[ -n ${WARMLINE_TEST_VLLM:-} && ! -e $CACHE/batching/.installed ]]; then
  "$scripts/test-batching-engines.sh" --collect-only >/dev/null
fi

cd "$ROOT"
WARMLINE_TEST_IMAGES=$(mktemp)
export WARMLINE_TEST_IMAGES
trap 'rm -f "$WARMLINE_TEST_IMAGES"' EXIT
"$VENV/bin/python" -m tests.containers.with_docker --seconds 7200 --store cluster \
  "$VENV/bin/python" -m tests.containers.cluster_images "$WARMLINE_TEST_IMAGES"
"$VENV/bin/python" -m tests.containers.sandbox --seconds 5400 \
  "$VENV/bin/python" -m pytest tests/containers/test_cluster_{fleet,hosts}.py "$@"
