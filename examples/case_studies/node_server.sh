#!/usr/bin/env bash
# A Node HTTP server under wrk on loopback, with node's text on small and on huge pages.
source "$(dirname "$0")/common.sh"
need node nodejs
need wrk wrk
need curl curl

port=$(free_port)
url="http://127.0.0.1:$port/orders?page=2"
load="wrk -t1 -c8 -d2 $url"
score='Requests/sec: +(\S+)'

node --perf-basic-prof "$here/server.js" "$port" &
server=$!
await curl -sf "$url"
step "Do I have the problem, and where?" \
    measure-perf-metric -p "$server" -e "wrk -t1 -c8 -d5 $url" --score "$score" -r \
    -o "$out/before.itlb" --html "$out/before.html"
step "Why is it on small pages?" measure-perf-metric pages -p "$server"
rm -f "/tmp/perf-$server.map"
stop_server

step "The remedy, for its systemd unit" measure-perf-metric remap --print-env
step "Did it work?" \
    measure-perf-metric experiment --runs "${RUNS:-15}" -r \
    --ready "curl -sf $url" --load "$load" --load-warmup 1 --score "$score" \
    --html "$out/comparison.html" --json "$out/comparison.json" -- node "$here/server.js" "$port"
