#!/usr/bin/env bash
# javac compiling in a warm JVM, with the JIT's code cache on small and on huge pages.
source "$(dirname "$0")/common.sh"
need javac default-jdk-headless

javac -d . "$here/CompileLoop.java"
names=(-XX:+PreserveFramePointer)
heap=(-Xms256m -Xmx256m)

java "${names[@]}" "${heap[@]}" CompileLoop "$here/CompileLoop.java" 100000 >progress &
server=$!
await grep -q warm progress
step "Do I have the problem, and where?" \
    measure-perf-metric -p "$server" -t 5 -r --jvm-perfmap \
    -o "$out/before.itlb" --html "$out/before.html"
step "Why is it on small pages?" measure-perf-metric pages -p "$server"
rm -f "/tmp/perf-$server.map"
stop_server

# The flag moves the heap too, so a gain is not the code cache's alone.
work="${heap[*]} CompileLoop $(printf %q "$here/CompileLoop.java") 60"
step "The remedy, and did it work?" \
    measure-perf-metric experiment --runs "${RUNS:-10}" --score 'compilations/s: (\S+)' \
    --variant "default=java $work" --variant "thp=java -XX:+UseTransparentHugePages $work" \
    --html "$out/comparison.html" --json "$out/comparison.json"
