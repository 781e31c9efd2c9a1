# The series below are made up, to exercise the rules.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: itlbprof_metric_itlb_stalls{instance="a",target="high",evidence="counted"}
        values: 8x60
      - series: itlbprof_metric_itlb_mpki{instance="a",target="high",evidence="counted"}
        values: 2x60
      - series: itlbprof_metric_itlb_stalls{instance="a",target="low",evidence="counted"}
        values: 4x60
      - series: itlbprof_metric_itlb_stalls{instance="b",target="estimated",evidence="approximated"}
        values: 8x60
      - series: itlbprof_metric_itlb_mpki{instance="b",target="estimated",evidence="counted"}
        values: 2x60
      - series: itlbprof_code_huge_bytes{instance="a",target="high",evidence="counted"}
        values: 100x10 0x50
      - series: itlbprof_code_huge_bytes{instance="a",target="low",evidence="counted"}
        values: 0x60
      - series: node_textfile_mtime_seconds{instance="a",file="itlbprof-high.prom"}
        values: 0+60x60
      - series: node_textfile_mtime_seconds{instance="a",file="itlbprof-low.prom"}
        values: 0x60
    alert_rule_test:
      - eval_time: 50m
        alertname: InstructionTLBStalls
        exp_alerts:
          - exp_labels: {instance: a, target: high, evidence: counted, severity: info}
            exp_annotations:
              summary: high on a stalls on the instruction TLB for 8.0% of its cycles
      - eval_time: 50m
        alertname: InstructionTLBWalks
        exp_alerts:
          - exp_labels: {instance: b, target: estimated, evidence: counted, severity: info}
            exp_annotations:
              summary: estimated on b needs 2.0 page walks for code per 1000 instructions
      - eval_time: 50m
        alertname: CodeLeftHugePages
        exp_alerts:
          - exp_labels: {instance: a, target: high, evidence: counted, severity: info}
            exp_annotations:
              summary: high on a has lost over half of its huge code pages
      - eval_time: 50m
        alertname: ItlbprofFileIsStale
        exp_alerts:
          - exp_labels: {instance: a, file: itlbprof-low.prom, severity: warning}
            exp_annotations:
              summary: itlbprof-low.prom on a is no longer being rewritten
