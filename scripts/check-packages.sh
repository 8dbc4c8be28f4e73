#!/usr/bin/env bash
# Usage: scripts/check-packages.sh [MODEL.gguf]
# Shows that the last commit serves a conversation when it is installed outside the checkout:
#   1. from a clone of this repository's git URL, with cmake --install;
#   2. from the archive, in a new minimal system with no other package, and in a newer distribution;
#   3. from the wheel, installed by pip and by uv;
#   4. from the Debian package, in that minimal system with only the package's dependencies.
# The archive and the wheel get only `serve --model hf:...`, and must fetch the engine and the model themselves.
# It builds from scratch and asks for root, for debootstrap and chroot, so it is no part of scripts/test.sh.
set -euo pipefail
scripts=$(dirname "${BASH_SOURCE[0]}")
source "$scripts/lib/common.sh"
source "$scripts/lib/packages.sh"
source "$scripts/lib/python.sh"

case ${1:-} in -h | --help) usage && exit ;; esac
have dpkg || die "This needs Debian or Ubuntu."
install_packages chroot
install_python_packages test
model=$(realpath "${1:-$("$scripts/fetch-model.sh")}")
clone=$(mktemp -d)
work=$(mktemp -d)
system=$work/system newer=$work/newer
trap 'as_root rm -rf --one-file-system "$clone" "$work"' EXIT

# The mounts are private to the command, so none is left behind for the clean-up to walk into.
inside() {
  # shellcheck disable=SC2016 # for the inner shell
  as_root unshare --mount sh -c 'mount -t proc proc "$0/proc" && exec chroot "$0" "$@"' "$system" \
    env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin DEBIAN_FRONTEND=noninteractive "$@"
}

check_clone() {
  git clone --quiet "file://$ROOT" "$clone"
  "$clone/scripts/package.sh" deb archive wheel | xargs cp --target-directory "$work"
  mv "$work"/warmline_*.deb "$work/warmline.deb"
  du --human-readable "$work"/warmline*
  [[ -z $(find "$work"/warmline-* -size +30000000c) ]] || die "The archive and the wheel must stay under 30 MB."
  cmake --install "$clone/build" --prefix "$work/prefix" >/dev/null
  cp "$clone/tests/deploy/converse.sh" "$work"
  rm -rf "$clone"
  WARMLINE_CACHE=$work/cache "$work/prefix/bin/warmline" engine install --backend cpu
  WARMLINE_CACHE=$work/cache "$work/converse.sh" "$work/prefix/bin/warmline" \
    "$work/prefix/share/warmline/examples/service.yaml" "$model"
}

# make_system RELEASE FOLDER
make_system() {
  as_root debootstrap --variant=minbase "$1" "$2" >/dev/null
  as_root cp -L /etc/hosts "$2/etc/"
  # The engine's download should work as it does outside: with the same conda tool and certificates.
  if have micromamba; then as_root cp -L "$(command -v micromamba)" "$2/usr/local/bin/"; fi
  if [[ -d /usr/local/share/ca-certificates ]]; then
    as_root cp -rL /usr/local/share/ca-certificates "$2/usr/local/share/"
  fi
}

first_run() { (cd "$ROOT" && as_root "$VENV/bin/python" -m tests.deploy.first_run "$model" "$@"); }

check_archive() {
  as_root tar -xzf "$work"/warmline-*.tar.gz -C "$1/opt" --strip-components 1
  first_run /opt/bin/warmline --root "$1"
  as_root rm -rf "${1:?}"/opt/*
}

check_wheel() {
  create_venv "$work/venv"
  "$work/venv/bin/python" -m pip install --quiet --disable-pip-version-check uv "$work"/warmline-*.whl
  first_run "$work/venv/bin/warmline"
  UV_TOOL_DIR=$work/uv/tools UV_TOOL_BIN_DIR=$work/uv/bin "$work/venv/bin/uv" tool install --quiet "$work"/warmline-*.whl
  first_run "$work/uv/bin/warmline"
}

check_package() {
  as_root cp "$work/warmline.deb" "$work/converse.sh" "$system/srv/"
  as_root install -m 644 "$model" "$system/srv/model.gguf"
  inside apt-get install -qy --no-install-recommends /srv/warmline.deb >/dev/null
  inside WARMLINE_CACHE=/opt/warmline warmline engine install --backend cpu
  inside WARMLINE_CACHE=/opt/warmline setpriv --reuid warmline --regid warmline --init-groups \
    /srv/converse.sh warmline /etc/warmline/warmline.yaml /srv/model.gguf
  inside test -x /bin/kill  # for systemctl reload

  say "An edited config survives an upgrade, and goes with a purge"
  inside sh -c 'echo "# edited" >>/etc/warmline/warmline.yaml'
  inside dpkg --install /srv/warmline.deb >/dev/null
  inside grep -q edited /etc/warmline/warmline.yaml
  inside dpkg --purge warmline >/dev/null
  inside test ! -e /etc/warmline -a ! -e /usr/bin/warmline -a -d /var/lib/warmline
}

say "From a clone"
check_clone
say "From the archive"
# shellcheck disable=SC1091 # the machine's own file
make_system "$(source /etc/os-release && echo "$VERSION_CODENAME")" "$system"
check_archive "$system"
say "From the archive, on a newer distribution"
make_system "${WARMLINE_NEWER_RELEASE:-trixie}" "$newer"
check_archive "$newer"
say "From the wheel"
check_wheel
say "From the Debian package"
check_package
say "Each served the conversation."
