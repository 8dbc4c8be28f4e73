#!/usr/bin/env bash
# Usage: scripts/package.sh [deb | archive | wheel]...
# Builds packages for this machine's architecture, and prints the path of each. The default is deb.
#   deb      for this release of Debian or Ubuntu.
#   archive  the program with its libraries. It runs wherever glibc, or macOS, is no older than here.
#   wheel    the same for pip and uv, on Linux.
set -euo pipefail
scripts=$(dirname "${BASH_SOURCE[0]}")
source "$scripts/lib/common.sh"
source "$scripts/lib/packages.sh"
source "$scripts/lib/python.sh"
source "$scripts/lib/cmake.sh"
source "$scripts/lib/portable.sh"

(($#)) || set -- deb
for kind; do
  case $kind in
    deb | wheel) have dpkg || die "A $kind is built on Debian or Ubuntu. Elsewhere, use cmake --install build." ;;
    archive) have dpkg || have brew || die "An archive is built on Debian, Ubuntu or macOS." ;;
    -h | --help) usage && exit ;;
    *) die "unknown package: $kind (see --help)" ;;
  esac
done

make_deb() {
  install_packages deb
  rm -f "$BUILD"/warmline_*.deb
  (cd "$BUILD" && cpack >&2)
  echo "$BUILD"/warmline_*.deb
}

make_archive() {
  local name owner=(--owner 0 --group 0)
  name=warmline-$version-$(uname -s | sed 's/Darwin/macos/; s/Linux/linux/')-$(uname -m)
  if [[ $name == *macos* ]]; then owner=(--uid 0 --gid 0); fi
  install_portable "$work/$name"
  tar -czf "$BUILD/$name.tar.gz" "${owner[@]}" --numeric-owner -C "$work" "$name"
  echo "$BUILD/$name.tar.gz"
}

# An installer puts "scripts" into bin and "data" beside it, so the program finds its libraries as in the archive.
make_wheel() {
  local tree=$work/wheel tag
  local data=$tree/warmline-$version.data info=$tree/warmline-$version.dist-info
  tag=py3-none-manylinux_$(getconf GNU_LIBC_VERSION | sed 's/glibc //; s/\./_/')_$(uname -m)
  install_portable "$data/data"
  mv "$data/data/bin" "$data/scripts"
  mkdir "$info"
  printf '%s\n' "Metadata-Version: 2.1" "Name: warmline" "Version: $version" "License: Apache-2.0" \
    "Summary: Cache-aware reverse proxy and prompt router for LLM inference workers" >"$info/METADATA"
  printf '%s\n' "Wheel-Version: 1.0" "Generator: warmline" "Root-Is-Purelib: false" "Tag: $tag" >"$info/WHEEL"
  install_python_packages package
  "$VENV/bin/python" -m wheel pack "$tree" --dest-dir "$BUILD" >&2
  echo "$BUILD/warmline-$version-$tag.whl"
}

umask 022
"$scripts/build.sh" --no-engine >&2
version=$("$BUILD/warmline" --version | cut -d' ' -f2)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
for kind; do "make_$kind"; done
