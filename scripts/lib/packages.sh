# shellcheck shell=bash
# System packages, from apt or Homebrew. Needs common.sh.

debian_packages() {
  case $1 in
    build)
      echo g++ cmake ninja-build ccache pkg-config libsimdjson-dev librocksdb-dev libcurl4-openssl-dev \
        prometheus-cpp-dev zlib1g-dev libyaml-cpp-dev libxxhash-dev libcli11-dev libspdlog-dev libfmt-dev \
        libssl-dev libre2-dev libhiredis-dev libzstd-dev libbz2-dev cppzmq-dev curl ca-certificates \
        boost boost-context boost-url
      ;;
    test)
      echo libgtest-dev libgmock-dev libbenchmark-dev libnss-wrapper openssl procps zstd
      if grep -qsx ID=debian /etc/os-release; then echo chromium; fi # Ubuntu has it only as a snap
      ;;
    msgpack) echo libmsgpack-cxx-dev ;;
    bench) echo nginx-light wrk ;;
    deb) echo dpkg-dev file ;;
    portable) echo ca-certificates patchelf ;;
    chroot) echo debootstrap git ;;
    containers) echo binutils debootstrap dpkg-dev git iproute2 iptables libdevmapper1.02.1 libseccomp2 patchelf ;;
    kubernetes) echo conntrack containernetworking-plugins ;;
    python) echo python3 python3-venv ;;
    sanitize) echo clang-19 libclang-rt-19-dev llvm-19 ;;
    lint) echo clang-format-19 clang-tidy-19 shellcheck ;;
  esac
}

homebrew_packages() {
  case $1 in
    build)
      echo cmake ninja ccache pkgconf boost simdjson rocksdb prometheus-cpp yaml-cpp xxhash cli11 spdlog fmt \
        openssl@3 re2 hiredis zstd cppzmq msgpack-cxx
      ;;
    test) echo googletest google-benchmark ;;
    bench) echo nginx wrk ;;
    portable) echo dylibbundler ;;
    tools) echo actionlint prometheus docker-compose helm kustomize seaweedfs valkey ;;
    python) echo python@3.13 ;;
    lint) echo llvm@19 shellcheck ;;
  esac
}

as_root() {
  if [[ $(id -u) == 0 ]]; then
    "$@"
  elif have sudo; then
    sudo "$@"
  else
    die "sudo is missing. Run this as root, then try again: $*"
  fi
}

# A name that starts with "boost" stands for any Boost from 1.81 on, whatever its packages are called.
debian_has() {
  if [[ $1 == boost* ]]; then
    grep -Eq "^lib${1}1\.(8[1-9]|9[0-9]|[1-9][0-9]{2})-dev\$" <<<"$2"
  else
    grep -Fxq "$1" <<<"$2"
  fi
}

default_boost_is_new_enough() {
  local minor
  minor=$(LC_ALL=C apt-cache policy libboost-dev | sed -n 's/^ *Candidate: 1\.\([0-9]*\).*/\1/p')
  ((${minor:-0} >= 81))
}

debian_name() {
  [[ $1 == boost* ]] || { echo "$1" && return; }
  if default_boost_is_new_enough; then echo "lib$1-dev"; else echo "lib${1}1.81-dev"; fi
}

install_with_apt() {
  local installed group package missing=() names=()
  installed=$(dpkg-query --show --showformat='${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p')
  for group; do
    for package in $(debian_packages "$group"); do
      debian_has "$package" "$installed" || missing+=("$package")
    done
  done
  ((${#missing[@]})) || return 0
  say "Installing ${missing[*]}"
  as_root apt-get update -q >&2 || warn "apt-get update failed; trying the package lists as they are"
  for package in "${missing[@]}"; do names+=("$(debian_name "$package")"); done
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends \
    -o DPkg::Lock::Timeout=300 "${names[@]}" >&2 ||
    die "apt could not install these. Debian 12 and Ubuntu 24.04 are the oldest releases that have them all."
}

# On Debian 12, installing msgpack-cxx would replace Boost 1.81 with 1.74. The library is only headers, so there its
# package is unpacked into build-msgpack, where CMake looks.
provide_msgpack() {
  local package=libmsgpack-cxx-dev folder=$ROOT/build-msgpack
  if [[ -d $folder/usr ]]; then return 0; fi
  if default_boost_is_new_enough; then
    install_with_apt msgpack
    return
  fi
  say "Unpacking $package into $folder"
  rm -rf "$folder" && mkdir -p "$folder"
  (
    cd "$folder" || exit
    apt-get download -q "$package" || { as_root apt-get update -q && apt-get download -q "$package"; } || exit
    dpkg-deb --extract ./*.deb partial && mv partial/usr usr
  ) >&2 || die "apt could not download $package."
}

install_with_homebrew() {
  have brew || die "Homebrew is needed on macOS: see https://brew.sh"
  local installed group package missing=()
  installed=$(brew list --formula -1)
  for group; do
    for package in $(homebrew_packages "$group"); do
      grep -Fxq "$package" <<<"$installed" || missing+=("$package")
    done
  done
  ((${#missing[@]})) || return 0
  say "Installing ${missing[*]}"
  brew install "${missing[@]}" >&2 || die "Homebrew could not install these."
}

# install_packages GROUP...: installs what is missing of these groups.
install_packages() {
  if [[ -n ${WARMLINE_SKIP_PACKAGES:-} ]]; then
    return 0
  elif [[ $(uname -s) == Darwin ]]; then
    install_with_homebrew "$@"
  elif have apt-get; then
    install_with_apt "$@"
    if [[ " $* " == *" build "* ]]; then provide_msgpack; fi
  else
    warn "No apt here, so nothing was installed. docs/install.md lists what is needed."
  fi
}
