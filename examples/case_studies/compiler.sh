#!/usr/bin/env bash
# GCC compiling template-heavy C++, with cc1plus on small and on huge pages.
source "$(dirname "$0")/common.sh"
need g++ g++

compile=(g++ -O2 -c "$here/inventory.cpp" -o inventory.o)

step "Do I have the problem, and where?" \
    measure-perf-metric -r -o "$out/before.itlb" --html "$out/before.html" -- "${compile[@]}"
step "Why is it on small pages?" \
    measure-perf-metric pages "$(g++ -print-prog-name=cc1plus)"
step "The remedy" \
    measure-perf-metric remap -- "${compile[@]}"
step "Did it work?" \
    measure-perf-metric experiment --runs "${RUNS:-20}" -r \
    --html "$out/comparison.html" --json "$out/comparison.json" -- "${compile[@]}"
