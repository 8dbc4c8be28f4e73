#!/usr/bin/env bash
# Usage: scripts/lint.sh [--fix] [FILE...]
# Checks the format of C++ and Python, and runs clang-tidy, ruff, mypy and shellcheck, on every file or those named.
# It also checks the direction of includes.
#   --fix  rewrites the format and applies ruff's safe fixes, and checks nothing else.
set -euo pipefail
scripts=$(dirname "${BASH_SOURCE[0]}")
source "$scripts/lib/common.sh"
source "$scripts/lib/packages.sh"
source "$scripts/lib/python.sh"

fix=false named=() cpp=() python=() typed=() shell=() failed=()

for argument; do
  case $argument in
    --fix) fix=true ;;
    -h | --help) usage && exit ;;
    *)
      [[ -e $argument ]] || die "no such file: $argument"
      named+=("$(cd "$(dirname "$argument")" && pwd)/$(basename "$argument")")
      ;;
  esac
done
cd "$ROOT"

files=$(git -c core.quotePath=false ls-files --cached --others --exclude-standard -- ${named[@]+"${named[@]}"})
while IFS= read -r file; do
  [[ -f $file ]] || continue
  case $file in
    *.cpp | *.h | *.hpp) cpp+=("$file") ;;
    tests/*.py) python+=("$file") ;;
    *.py) python+=("$file") typed+=("$file") ;;
    *.sh | .ci/run | deploy/debian/p*) shell+=("$file") ;;
  esac
done <<<"$files"

llvm_tool() { if [[ $(uname -s) == Darwin ]]; then echo "$(brew --prefix llvm@19)/bin/$1"; else echo "$1-19"; fi; }

# check NAME COMMAND...: every check runs, so that one pass shows all findings.
check() {
  say "$1"
  "${@:2}" || failed+=("$1")
}

fix_files() {
  if ((${#cpp[@]})); then check clang-format "$(llvm_tool clang-format)" -i "${cpp[@]}"; fi
  if ((${#python[@]})); then
    check "ruff check" "$VENV/bin/ruff" check --quiet --fix-only "${python[@]}"
    check "ruff format" "$VENV/bin/ruff" format --quiet "${python[@]}"
  fi
}

check_files() {
  if ((${#shell[@]})); then check shellcheck shellcheck --external-sources --source-path=scripts "${shell[@]}"; fi
  if ((${#python[@]})); then
    check "ruff check" "$VENV/bin/ruff" check --quiet "${python[@]}"
    check "ruff format" "$VENV/bin/ruff" format --quiet --diff "${python[@]}"
  fi
  if ((${#typed[@]})); then check mypy "$VENV/bin/mypy" --strict "${typed[@]}"; fi
  if ((${#cpp[@]})); then
    check includes "$VENV/bin/python" scripts/check_includes.py
    check clang-format "$(llvm_tool clang-format)" --dry-run --Werror "${cpp[@]}"
    # A folder of its own, configured afresh: it knows every new file, and leaves the real build alone.
    install_packages build test
    cmake -S . -B build-lint -DWARMLINE_TESTS=ON -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON \
      -DCMAKE_INTERPROCEDURAL_OPTIMIZATION=OFF -DCMAKE_UNITY_BUILD=OFF \
      --log-level=WARNING >/dev/null
    check clang-tidy "$VENV/bin/python" scripts/tidy.py --clang-tidy "$(llvm_tool clang-tidy)" --build build-lint \
      --cache "$CACHE/tidy" --jobs "$JOBS" "${cpp[@]}"
  fi
}

install_packages lint
install_python_packages lint
if $fix; then fix_files; else check_files; fi
((${#failed[@]} == 0)) || die "failed: ${failed[*]}. scripts/lint.sh --fix mends the format."
