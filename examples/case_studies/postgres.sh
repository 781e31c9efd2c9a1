#!/usr/bin/env bash
# A private PostgreSQL under read-only pgbench, with the server's text on small and on huge pages.
source "$(dirname "$0")/common.sh"
for folder in /usr/lib/postgresql/*/bin; do PATH="$folder:$PATH"; done
need postgres postgresql

# PostgreSQL refuses to run as root.
as_owner=() user=()
if [ "$(id -u)" = 0 ]; then
    chown nobody "$scratch"
    as_owner=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups)
    user=(--user nobody)
fi

# It listens on a socket in the private folder only.
export PGHOST=$scratch PGPORT=5432 PGUSER=study PGDATABASE=postgres
serve=(postgres -D data -k "$scratch" -c listen_addresses= -c log_min_messages=fatal)
score='tps = (\S+)'

"${as_owner[@]}" initdb --no-sync -A trust -U study -D data >/dev/null
"${as_owner[@]}" "${serve[@]}" 2>server.log &
server=$!
await pg_isready
pgbench --initialize --quiet --scale 2 2>/dev/null
step "Do I have the problem, and where?" \
    measure-perf-metric -p "$server" -e "pgbench -n -S -c2 -T5" --score "$score" -r \
    -o "$out/before.itlb" --html "$out/before.html"
step "Why is it on small pages?" measure-perf-metric pages -p "$server"
stop_server

step "The remedy, for its systemd unit" measure-perf-metric remap --print-env
step "Did it work?" \
    measure-perf-metric experiment --runs "${RUNS:-20}" -r "${user[@]}" \
    --ready pg_isready --load "pgbench -n -S -c2 -T2" --score "$score" \
    --html "$out/comparison.html" --json "$out/comparison.json" -- "${serve[@]}"
