#!/usr/bin/env bash
# Usage: scripts/check-packages.sh [MODEL.gguf]
# Shows that the last commit serves a conversation when it is installed outside the checkout:
#   1. from a clone of this repository's git URL, with cmake --install;
#   2. from the Debian package, in a new minimal system that has only the package's dependencies.
# It builds from scratch and asks for root, for debootstrap and chroot, so it is no part of scripts/test.sh.
set -euo pipefail
scripts=$(dirname "${BASH_SOURCE[0]}")
source "$scripts/lib/common.sh"
source "$scripts/lib/packages.sh"

case ${1:-} in -h | --help) usage && exit ;; esac
have dpkg || die "This needs Debian or Ubuntu."
install_packages chroot
model=$(realpath "${1:-$("$scripts/fetch-model.sh")}")
clone=$(mktemp -d)
work=$(mktemp -d)
system=$work/system
trap 'as_root rm -rf --one-file-system "$clone" "$work"' EXIT

# The mounts are private to the command, so none is left behind for the clean-up to walk into.
inside() {
  # shellcheck disable=SC2016 # for the inner shell
  as_root unshare --mount sh -c 'mount -t proc proc "$0/proc" && exec chroot "$0" "$@"' "$system" \
    env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin DEBIAN_FRONTEND=noninteractive "$@"
}

check_clone() {
  git clone --quiet "file://$ROOT" "$clone"
  cp "$("$clone/scripts/package.sh")" "$work/warmline.deb"
  cmake --install "$clone/build" --prefix "$work/prefix" >/dev/null
  cp "$clone/tests/deploy/converse.sh" "$work"
  rm -rf "$clone"
  WARMLINE_CACHE=$work/cache "$work/prefix/bin/warmline-install-engine" --backend cpu
  WARMLINE_CACHE=$work/cache "$work/converse.sh" "$work/prefix/bin/warmline" \
    "$work/prefix/share/warmline/examples/service.yaml" "$model"
}

make_system() {
  # shellcheck disable=SC1091 # the machine's own file
  as_root debootstrap --variant=minbase "$(source /etc/os-release && echo "$VERSION_CODENAME")" "$system" >/dev/null
  as_root cp -L /etc/hosts "$system/etc/"
  as_root cp "$work/warmline.deb" "$work/converse.sh" "$system/srv/"
  as_root install -m 644 "$model" "$system/srv/model.gguf"
  # The engine's download should work as it does outside: with the same conda tool and certificates.
  if have micromamba; then as_root cp -L "$(command -v micromamba)" "$system/usr/local/bin/"; fi
  if [[ -d /usr/local/share/ca-certificates ]]; then
    as_root cp -rL /usr/local/share/ca-certificates "$system/usr/local/share/"
  fi
}

check_package() {
  inside apt-get install -qy --no-install-recommends /srv/warmline.deb >/dev/null
  inside WARMLINE_CACHE=/opt/warmline warmline engine install --backend cpu
  inside WARMLINE_CACHE=/opt/warmline setpriv --reuid warmline --regid warmline --init-groups \
    /srv/converse.sh warmline /etc/warmline/warmline.yaml /srv/model.gguf

  say "An edited config survives an upgrade, and goes with a purge"
  inside sh -c 'echo "# edited" >>/etc/warmline/warmline.yaml'
  inside dpkg --install /srv/warmline.deb >/dev/null
  inside grep -q edited /etc/warmline/warmline.yaml
  inside dpkg --purge warmline >/dev/null
  inside test ! -e /etc/warmline -a ! -e /usr/bin/warmline -a -d /var/lib/warmline
}

say "From a clone"
check_clone
say "From the package"
make_system
check_package
say "Both served the conversation."
