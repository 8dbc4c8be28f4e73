#!/usr/bin/env bash
# Usage: scripts/build.sh [--no-engine]
# Installs the missing libraries and the bundled engine, and builds build/warmline.
set -euo pipefail
scripts=$(dirname "${BASH_SOURCE[0]}")
source "$scripts/lib/common.sh"
source "$scripts/lib/packages.sh"
source "$scripts/lib/cmake.sh"

case $* in
  "") with_engine=true ;;
  --no-engine) with_engine=false ;;
  -h | --help) usage && exit ;;
  *) die "unknown arguments: $* (see --help)" ;;
esac

install_packages build
# shellcheck disable=SC2119 # the default options
configure
compile --target warmline
if $with_engine && ! "$BUILD/warmline" engine install >/dev/null; then
  warn "build/warmline is built, but has no bundled engine: give it --worker URL or --engine FILE."
fi
