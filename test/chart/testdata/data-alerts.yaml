rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: lost data is one alert, whatever its tenants, and it ends with the restore
    interval: 1m
    input_series:
      - {series: 'warm_operator_resource_status{kind="CrewMemory", namespace="a", name="lost", state="stalled", reason="DataLost"}', values: 1x30 stale}
      - {series: 'warm_operator_resource_status{kind="MemoryTenant", namespace="a", name="one", state="stalled", reason="DataLost"}', values: 1x30 stale}
      - {series: 'warm_operator_engine_serving{namespace="a", name="lost"}', values: 1x40}
      - {series: 'warm_operator_missing_data{namespace="a", name="lost"}', values: 1x30 0x10}
      - {series: 'warm_operator_resource_status{kind="CrewMemory", namespace="unwatched", name="lost", state="stalled", reason="DataLost"}', values: 1x40}
    promql_expr_test:
      - {eval_time: 30m, expr: 'ALERTS{alertname!~"WarmOperatorDown|WarmDataLost"}'}
    alert_rule_test:
      - eval_time: 1m
        alertname: WarmDataLost
        exp_alerts:
          - exp_labels: {severity: critical, namespace: a, name: lost}
      - {eval_time: 32m, alertname: WarmDataLost}

  - name: tenants that stay without their records, for any other reason
    interval: 1m
    input_series:
      - {series: 'warm_operator_missing_data{namespace="a", name="waiting"}', values: 1x30}
      - {series: 'warm_operator_resource_status{kind="CrewMemory", namespace="a", name="waiting", state="stalled", reason="AwaitingRestore"}', values: 1x30}
      - {series: 'warm_operator_resource_status{kind="MemoryTenant", namespace="a", name="one", state="stalled", reason="AwaitingRestore"}', values: 1x30}
      - {series: 'warm_operator_missing_data{namespace="a", name="asleep"}', values: 1x30}
      - {series: 'warm_operator_resource_status{kind="CrewMemory", namespace="a", name="asleep", state="hibernated", reason="Hibernated"}', values: 1x30}
      - {series: 'warm_operator_missing_data{namespace="b", name="restored"}', values: 1x5 0x25}
    promql_expr_test:
      - {eval_time: 30m, expr: 'ALERTS{alertname!~"WarmOperatorDown|WarmAwaitingRestore"}'}
    alert_rule_test:
      - {eval_time: 5m, alertname: WarmAwaitingRestore}
      - eval_time: 11m
        alertname: WarmAwaitingRestore
        exp_alerts:
          - exp_labels: {severity: critical, namespace: a, name: waiting}
          - exp_labels: {severity: critical, namespace: a, name: asleep}

  - name: a restore that has failed, and not one that runs or has succeeded
    interval: 1m
    input_series:
      - {series: 'warm_operator_resource_status{kind="MemoryRestore", namespace="a", name="failed", state="stalled", reason="RestoreFailed"}', values: 1x30}
      - {series: 'warm_operator_resource_status{kind="MemoryRestore", namespace="a", name="long", state="reconciling", reason="Restoring"}', values: 1x30}
      - {series: 'warm_operator_resource_status{kind="MemoryRestore", namespace="a", name="done", state="ready", reason="Restored"}', values: 1x30}
    alert_rule_test:
      - eval_time: 6m
        alertname: WarmRestoreFailed
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, name: failed}

  - name: room runs out, with no engine scraped and before any write is refused
    interval: 1m
    input_series:
      - {series: 'warm_operator_nearly_full{kind="CrewMemory", namespace="a", name="small", reason="VolumeNearlyFull"}', values: 1x9 stale}
      - {series: 'warm_operator_nearly_full{kind="CrewMemory", namespace="a", name="small", reason="WritesRefused"}', values: _x10 1x20}
      - {series: 'warm_operator_nearly_full{kind="MemoryTenant", namespace="b", name="one", reason="QuotaNearlyReached"}', values: 1x30}
      - {series: 'warm_operator_nearly_full{kind="MemoryTenant", namespace="b", name="two", reason="QuotaNearlyReached"}', values: 1x30}
      - {series: 'warm_operator_nearly_full{kind="CrewMemory", namespace="a", name="asleep", reason="VolumeNearlyFull"}', values: 1x30}
      - {series: 'warm_operator_resource_status{kind="CrewMemory", namespace="a", name="asleep", state="hibernated", reason="Hibernated"}', values: 1x30}
      - {series: 'warm_operator_nearly_full{kind="MemoryTenant", namespace="a", name="one", reason="QuotaNearlyReached"}', values: 1x30}
      - {series: 'warm_operator_resource_status{kind="MemoryTenant", namespace="a", name="one", state="hibernated", reason="Hibernated"}', values: 1x30}
    alert_rule_test:
      - eval_time: 6m
        alertname: WarmStorageNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, name: small}
      - eval_time: 11m
        alertname: WarmStorageNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, name: small}
      - eval_time: 6m
        alertname: WarmTenantsNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, namespace: b, reason: QuotaNearlyReached}

  - name: an engine thrashes through a change of leader, and another only for a moment
    interval: 1m
    input_series:
      - {series: 'warm_operator_thrashing{namespace="a", name="small", pod="first"}', values: 1x9 stale}
      - {series: 'warm_operator_thrashing{namespace="a", name="small", pod="second"}', values: _x10 1x10 0x10}
      - {series: 'warm_operator_thrashing{namespace="a", name="burst"}', values: 0x5 1x10 0x15}
      - {series: 'warm_operator_thrashing{namespace="a", name="fine"}', values: 0x30}
    alert_rule_test:
      - eval_time: 16m
        alertname: WarmEngineThrashing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, name: small}
      - {eval_time: 23m, alertname: WarmEngineThrashing}

  - name: an erasure is pending though its CrewMemory is gone, or hibernated
    interval: 1m
    input_series:
      - {series: 'warm_operator_pending_erasures{namespace="a", name="gone"}', values: 1x70}
      - {series: 'warm_operator_pending_erasures{namespace="a", name="asleep"}', values: 1x70}
      - {series: 'warm_operator_resource_status{kind="CrewMemory", namespace="a", name="asleep", state="hibernated", reason="Hibernated"}', values: 1x70}
    alert_rule_test:
      - eval_time: 65m
        alertname: WarmErasurePending
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, name: gone}
          - exp_labels: {severity: warning, namespace: a, name: asleep}
