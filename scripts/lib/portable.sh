# shellcheck shell=bash
# The program with every library that a system may lack. Needs common.sh, packages.sh and cmake.sh.

# The libraries stay shared, so that a user can replace one, as the LGPL asks.
bundle_from_debian() {
  local prefix=$1 notices=$1/share/doc/warmline/libraries library package
  mkdir -p "$notices"
  for library in $(ldd "$BUILD/warmline" | awk '$2 == "=>" { print $3 }'); do
    # dpkg may know it under /lib or under /usr/lib.
    package=$(dpkg-query --search "*/$(basename "$(realpath "$library")")" | sed -n '1s/[:,].*//p')
    [[ $package != libc6 ]] || continue
    cp -L "$library" "$prefix/lib/warmline/"
    cp -L "/usr/share/doc/$package/copyright" "$notices/$package"
    dpkg-query --show --showformat='${source:Package} ${source:Version}\n' "$package" >>"$notices/SOURCES"
  done
  sort -u -o "$notices/SOURCES" "$notices/SOURCES"
  cp -rL /usr/share/common-licenses "$notices/"
  # Not this machine's own bundle, which may have a company's roots too.
  awk 1 /usr/share/ca-certificates/mozilla/*.crt >"$prefix/lib/warmline/roots.pem"
  cp -L /usr/share/doc/ca-certificates/copyright "$notices/ca-certificates"
  # An RPATH, unlike a RUNPATH, holds for the libraries' own libraries, and comes before LD_LIBRARY_PATH.
  # shellcheck disable=SC2016 # for the loader
  patchelf --force-rpath --set-rpath '$ORIGIN/../lib/warmline' "$prefix/bin/warmline"
}

bundle_from_homebrew() {
  dylibbundler --bundle-deps --overwrite-files --fix-file "$1/bin/warmline" --dest-dir "$1/lib/warmline" \
    --install-path @executable_path/../lib/warmline --search-path "$(brew --prefix)/lib" >&2 </dev/null
  cp /etc/ssl/cert.pem "$1/lib/warmline/roots.pem"
}

# install_portable PREFIX
install_portable() {
  install_packages portable
  cmake --install "$BUILD" --prefix "$1" --strip >/dev/null
  # systemd would never look there, but a user may copy the unit.
  mv "$1/lib/systemd/system/warmline.service" "$1/share/warmline/examples/"
  rm -r "$1/lib/systemd"
  mkdir -p "$1/lib/warmline"
  if have dpkg; then bundle_from_debian "$1"; else bundle_from_homebrew "$1"; fi
}
