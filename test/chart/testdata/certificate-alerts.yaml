# These cases span days, so they take longer steps than those of alerts.yaml.
rule_files: [rules.yaml]
evaluation_interval: 5m
tests:
  - name: a certificate is late in proportion to its life
    interval: 4m
    input_series:
      # These expire after one hour, one day and twelve days.
      - {series: 'warm_operator_certificate_expiry_timestamp_seconds{namespace="a", name="hour"}', values: 3600x15 stale}
      - {series: 'warm_operator_certificate_expiry_timestamp_seconds{namespace="a", name="day"}', values: 86400x360 stale}
      - {series: 'warm_operator_certificate_expiry_timestamp_seconds{namespace="a", name="long"}', values: 1036800x3000}
      # These are renewed in time: after 40 minutes of an hour, and after 16 hours of a day.
      - {series: 'warm_operator_certificate_expiry_timestamp_seconds{namespace="b", name="hour"}', values: 3600x9 6000x9 stale}
      - {series: 'warm_operator_certificate_expiry_timestamp_seconds{namespace="b", name="day"}', values: 86400x239 144000x239 stale}
    promql_expr_test:
      - {eval_time: 2d, expr: 'count_over_time(ALERTS{namespace="b"}[2d])'}
    alert_rule_test:
      - eval_time: 55m
        alertname: WarmCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: critical, namespace: a, name: hour}
      - {eval_time: 20h, alertname: WarmCertificateExpiring}
      - eval_time: 22h
        alertname: WarmCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: critical, namespace: a, name: day}
      - {eval_time: 7d23h, alertname: WarmCertificateExpiring}
      - eval_time: 8d1h
        alertname: WarmCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: critical, namespace: a, name: long}
