# shellcheck shell=bash
# Node.js and npm packages, for the tests with real clients. Needs common.sh.

NODE_BIN=$CACHE/node/bin

# The OpenAI SDK needs Node.js 22, and running TypeScript as it is needs 22.18. Debian 12 has 18.
runs_typescript() { "$1" -e 'process.exit(process.features.typescript ? 0 : 1)' 2>/dev/null; }

install_node() {
  if runs_typescript "$NODE_BIN/node"; then return 0; fi
  rm -rf "$CACHE/node"
  if runs_typescript node && have npm; then
    mkdir -p "$NODE_BIN"
    ln -s "$(command -v node)" "$(command -v npm)" "$NODE_BIN"
    return 0
  fi
  say "Installing Node.js 24 in $CACHE/node"
  conda_create "$CACHE/node" nodejs=24 || die "Could not install Node.js. Put version 22.18 or later on PATH."
}

# install_node_packages NAME: installs scripts/requirements/NAME.json into $CACHE/npm/NAME, unless that was done already.
# Their install scripts are not run: an agent's code runs only in isolation.
install_node_packages() {
  local wanted=$ROOT/scripts/requirements/$1.json folder=$CACHE/npm/$1
  install_node
  [[ $(cat "$folder/.installed" 2>/dev/null) != "$(cksum <"$wanted")" ]] || return 0
  say "Installing the npm packages of scripts/requirements/$1.json"
  mkdir -p "$folder"
  cp "$wanted" "$folder/package.json"
  PATH=$NODE_BIN:$PATH npm install --prefix "$folder" --ignore-scripts --no-package-lock --no-audit --no-fund \
    --loglevel error >&2 || die "npm could not install them."
  cksum <"$wanted" >"$folder/.installed"
}
