# shellcheck shell=bash
# What the scripts in this directory share. They run from the repository's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Downloaded tools are kept outside the checkout, so that clones share them.
export WARM_CACHE=${WARM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/warm-operator}
export DEBIAN_KEYRING=/usr/share/keyrings/debian-archive-keyring.gpg

have() { command -v "$1" >/dev/null; }

die() {
	printf '%s: %s\n' "$(basename "$0")" "$*" >&2
	exit 1
}

# micromamba's installer puts it in a directory that may not be on PATH until the next login.
for directory in "$(dirname "${MAMBA_EXE:-/}")" "$HOME/.local/bin"; do
	if ! have micromamba && [[ -x $directory/micromamba ]]; then PATH=$PATH:$directory; fi
done
unset directory

# install_command TOOL: print the command that installs it on macOS, or else on Ubuntu and Debian.
install_command() {
	case $(uname):$1 in
	Darwin:cc | Darwin:git) echo "xcode-select --install" ;;
	Darwin:docker) echo "brew install --cask docker-desktop, and then start it" ;;
	Darwin:buildx) echo "brew install docker-buildx" ;;
	Darwin:postgresql) echo "brew install postgresql@18" ;;
	Darwin:*) echo "brew install $1" ;;
	*:go | *:kubectl) echo "sudo snap install --classic $1" ;;
	*:python) echo "sudo apt-get install python3-venv" ;;
	*:cc) echo "sudo apt-get install build-essential" ;;
	*:docker) echo "sudo apt-get install docker.io && sudo usermod -aG docker \$USER, and then log in again" ;;
	*:buildx) echo "sudo apt-get install docker-buildx" ;;
	# Ubuntu 24.04 has no SeaweedFS, and its PostgreSQL is too old.
	*:micromamba | *:seaweedfs | *:postgresql) echo "bash <(curl -L https://micro.mamba.pm/install.sh)" ;;
	*) echo "sudo apt-get install $1" ;;
	esac
}

# Debian and Ubuntu ship the module venv, but put the part that it needs in another package.
can_make_venv() { python3 -c 'import ensurepip, venv' 2>/dev/null; }

# Print the directory of an installed PostgreSQL that is new enough for the tests, which use transaction_timeout.
# Debian and Homebrew keep the server's programs off PATH.
system_postgres() {
	local initdb major
	for initdb in "$(command -v initdb)" /usr/lib/postgresql/*/bin/initdb \
		{/opt/homebrew,/usr/local}/opt/postgresql@*/bin/initdb; do
		[[ -x $initdb ]] || continue
		major=$("$initdb" --version | sed 's/^[^0-9]*\([0-9]*\).*/\1/')
		if ((major >= 17)); then
			dirname "$(realpath "$initdb")"
			return
		fi
	done
	return 1
}
