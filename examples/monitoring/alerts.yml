# Prometheus rules for the file that itlbprof@.service writes.
# Test them with: promtool test rules alerts.test.yml
groups:
  - name: itlbprof
    rules:
      # Intel's threshold. The average bridges the unit's hourly restart and idle intervals.
      - alert: InstructionTLBStalls
        expr: avg_over_time(itlbprof_metric_itlb_stalls{evidence="counted"}[15m]) > 5
        for: 30m
        labels:
          severity: info
        annotations:
          summary: >-
            {{ $labels.target }} on {{ $labels.instance }} stalls on the instruction TLB for
            {{ $value | printf "%.1f" }}% of its cycles

      # For CPUs without a stall event. Walks suggest a problem, and do not prove one.
      - alert: InstructionTLBWalks
        expr: >-
          avg_over_time(itlbprof_metric_itlb_mpki[15m]) > 1
          unless on (instance, target) last_over_time(itlbprof_metric_itlb_stalls{evidence="counted"}[15m])
        for: 30m
        labels:
          severity: info
        annotations:
          summary: >-
            {{ $labels.target }} on {{ $labels.instance }} needs {{ $value | printf "%.1f" }}
            page walks for code per 1000 instructions

      # Needs no hardware counters. A deployment can undo a remap without any error.
      - alert: CodeLeftHugePages
        expr: itlbprof_code_huge_bytes < max_over_time(itlbprof_code_huge_bytes[1d]) / 2
        for: 30m
        labels:
          severity: info
        annotations:
          summary: >-
            {{ $labels.target }} on {{ $labels.instance }} has lost over half of its huge code pages

      - alert: ItlbprofFileIsStale
        expr: time() - node_textfile_mtime_seconds{file=~".*itlbprof.*"} > 300
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.file }} on {{ $labels.instance }} is no longer being rewritten"
