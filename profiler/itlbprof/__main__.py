"""`python -m itlbprof` is `measure-perf-metric`."""

from itlbprof.cli.main import main

main()
