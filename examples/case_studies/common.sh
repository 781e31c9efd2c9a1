# shellcheck shell=bash
# Shared by the case studies. Each takes a folder for its reports, and RUNS from the environment.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
PATH="$here/../../.venv/bin:$PATH"
out=$(realpath -m "${1:-$here/../build/$(basename "$0" .sh)}")
scratch=$(mktemp -d)
server=

stop_server() {
    if [ -n "$server" ]; then
        kill "$server" 2>/dev/null || true
        wait "$server" || true
    fi
    server=
}
trap 'stop_server; rm -rf "$scratch"' EXIT

# need PROGRAM PACKAGE: nothing is installed for you.
need() {
    command -v "$1" >/dev/null && return
    echo "This study needs $1: sudo apt-get install $2" >&2
    exit 1
}

step() {
    printf '\n== %s\n' "$1"
    shift
    printf '$ %s\n' "$*"
    "$@"
}

free_port() {
    python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'
}

await() {
    for _ in $(seq 300); do
        "$@" >/dev/null 2>&1 && return
        sleep 0.1
    done
    echo "Gave up waiting for: $*" >&2
    exit 1
}

if ! command -v measure-perf-metric >/dev/null; then
    echo "measure-perf-metric is not installed: run scripts/setup" >&2
    exit 1
fi
mkdir -p "$out"
cd "$scratch"
