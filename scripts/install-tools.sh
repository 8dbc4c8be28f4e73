#!/usr/bin/env bash
# Usage: scripts/install-tools.sh
# Puts the programs that tests run in CACHE/tools/bin: actionlint, docker-compose, Helm, kustomize, Prometheus,
# SeaweedFS and Valkey.
set -euo pipefail
scripts=$(dirname "${BASH_SOURCE[0]}")
source "$scripts/lib/common.sh"
source "$scripts/lib/packages.sh"

TOOLS=$CACHE/tools

case $* in
  "") ;;
  -h | --help) usage && exit ;;
  *) die "unknown arguments: $* (see --help)" ;;
esac

# from_conda_forge PACKAGE PROGRAM...
from_conda_forge() {
  local program
  rm -rf "${TOOLS:?}/$1"
  conda_create "$TOOLS/$1" "$1" || die "Could not install $1."
  for program in "${@:2}"; do ln -sf "../$1/bin/$program" "$TOOLS/bin/"; done
}

# from_debian PACKAGE PROGRAM...: unpacks it, because installing it would start a server on every interface.
from_debian() (
  mkdir -p "$TOOLS/$1" && cd "$TOOLS/$1"
  rm -f ./*.deb
  apt-get download -qq "$1" 2>/dev/null || { as_root apt-get update -q >&2 && apt-get download -q "$1" >&2; }
  dpkg-deb --extract ./*.deb .
  rm ./*.deb
  for program in "${@:2}"; do ln -sf "../$1/usr/bin/$program" "$TOOLS/bin/"; done
)

missing() { [[ ! -x $TOOLS/bin/$1 ]] && say "Installing $1 in $TOOLS"; }

mkdir -p "$TOOLS/bin"
if [[ $(uname -s) == Darwin ]]; then
  install_packages tools
  ln -sf "$(brew --prefix)"/bin/{actionlint,prometheus,promtool,docker-compose,helm,kustomize,valkey-server,weed} "$TOOLS/bin/"
  exit
fi
if missing actionlint; then from_conda_forge actionlint actionlint; fi
if missing docker-compose; then from_conda_forge docker-compose docker-compose; fi
if missing helm; then from_conda_forge kubernetes-helm helm; fi
if missing kustomize; then from_conda_forge kustomize kustomize; fi
if missing valkey-server; then from_conda_forge valkey-server valkey-server; fi
if missing weed; then from_conda_forge seaweedfs weed; fi
if have apt-get; then
  if missing prometheus; then from_debian prometheus prometheus promtool; fi
  if missing promtool; then from_debian promtool promtool; fi # a package of its own in later releases
elif missing prometheus; then
  from_conda_forge prometheus prometheus promtool
fi
