#!/bin/sh
# Another name for `warmline engine install`, installed beside the program.
exec "$(dirname "$(realpath "$0")")/warmline" engine install "$@"
