# A GitHub Actions job that fails when a change spreads the hot code over more pages.
# It simulates the TLB, so it needs no hardware counters and a busy runner does not disturb it.
# Set the repository variable ITLBPROF_SOURCE to where pip finds itlbprof, such as a git URL.
name: Code layout
on: [pull_request]
permissions:
  contents: read
jobs:
  itlb:
    runs-on: ubuntu-latest
    env:
      WORKLOAD: build/server --self-test  # a short, repeatable run of the hot paths
      MOST_MISSES: 3  # per 1000 instructions; a little above what the main branch has
    steps:
      - uses: actions/checkout@v4
      - name: Install
        env:
          SOURCE: ${{ vars.ITLBPROF_SOURCE }}
        run: sudo apt-get update && sudo apt-get install -y valgrind && pipx install "$SOURCE"
      - name: Build
        run: make
      - name: Gate
        run: >-
          measure-perf-metric simulate --cpu skylake-sp
          --fail-if "simulated_l1_mpki_4k > $MOST_MISSES"
          -o layout.itlb --html layout.html --markdown "$GITHUB_STEP_SUMMARY" -- $WORKLOAD
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: code-layout
          path: layout.*
