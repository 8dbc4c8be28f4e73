# shellcheck shell=bash
# The Python environment for test models, tests and linters. Needs common.sh and packages.sh.

VENV=$CACHE/venv

find_python() {
  local python
  for python in python3 python3.13 python3.12 python3.11; do
    if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$python"
      return 0
    fi
  done
  return 1
}

# create_venv FOLDER
create_venv() {
  local python
  find_python >/dev/null || install_packages python
  python=$(find_python) || die "Python 3.11 or later is needed, with its venv module."
  "$python" -m venv --clear "$1" >&2 || die "Could not create $1."
}

# install_python_packages NAME: installs scripts/requirements/NAME.txt into $VENV, unless that was done already.
install_python_packages() {
  local stamp=$VENV/.installed-$1 wanted
  wanted=$(cat "$ROOT"/scripts/requirements/*.txt | cksum)
  [[ -x $VENV/bin/python && -x $VENV/bin/pip ]] || create_venv "$VENV"
  [[ $(cat "$stamp" 2>/dev/null) != "$wanted" ]] || return 0
  say "Installing the Python packages of scripts/requirements/$1.txt"
  "$VENV/bin/python" -m pip install --quiet --disable-pip-version-check \
    --requirement "$ROOT/scripts/requirements/$1.txt" >&2 || die "pip could not install them."
  echo "$wanted" >"$stamp"
}
