# shellcheck shell=bash
# What the scripts in this directory share. They run from the repository's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Downloaded tools are kept outside the checkout, so that clones share them.
export WARM_CACHE=${WARM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/warm-operator}

have() { command -v "$1" >/dev/null; }

die() {
	printf '%s: %s\n' "$(basename "$0")" "$*" >&2
	exit 1
}
