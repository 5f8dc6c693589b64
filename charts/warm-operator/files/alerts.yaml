# A Prometheus rule file. The chart replaces the operator's namespace below with the release's,
# and narrows each match of all namespaces to watchNamespaces.
#
# Every rule aggregates away the pod, so that a new leader or a restart does not reset its timer.
groups:
  - name: warm-operator
    rules:
      - alert: WarmOperatorDown
        expr: absent(leader_election_master_status{namespace="warm-system", name="warm-operator.crewmemory.dev"} == 1)
        for: 10m
        labels: {severity: warning, namespace: "warm-system"}
        annotations:
          summary: No operator is leading.
          description: Engines keep serving, but changes, revocations and renewals wait. Check the operator's pod, and that it is scraped.

      - alert: WarmEngineDown
        expr: |
          max by (namespace, name) (warm_operator_engine_serving{namespace=~".+"}) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: An engine is not serving.
          description: "The cause is in: kubectl -n {{ $labels.namespace }} get crewmemory {{ $labels.name }}"

      - alert: WarmDataLost
        expr: max by (namespace, name) (warm_operator_resource_status{namespace=~".+", kind="CrewMemory", reason="DataLost"})
        labels: {severity: critical}
        annotations:
          summary: Storage that held records is gone, and crews are refused.
          description: "The choices are in: kubectl -n {{ $labels.namespace }} get crewmemory {{ $labels.name }}"

      # This also catches a restore that drags on, and a loss that another reason hides.
      - alert: WarmAwaitingRestore
        expr: |
          max by (namespace, name) (warm_operator_missing_data{namespace=~".+"}) == 1
          unless on (namespace, name) warm_operator_resource_status{namespace=~".+", kind="CrewMemory", reason="DataLost"}
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Tenants are not served until their records are restored or given up.
          description: "They are named by: kubectl warm status -n {{ $labels.namespace }} {{ $labels.name }}"

      - alert: WarmRestoreFailed
        expr: max by (namespace, name) (warm_operator_resource_status{namespace=~".+", kind="MemoryRestore", state="stalled"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A restore has failed, or cannot start.
          description: "The cause is in: kubectl -n {{ $labels.namespace }} describe memoryrestore {{ $labels.name }}"

      - alert: WarmCrewMemoryNotReady
        expr: |
          max by (namespace, name) (warm_operator_resource_status{namespace=~".+", kind="CrewMemory",
            state=~"reconciling|stalled", reason!~"DataLost|AwaitingRestore|FindingBackups|Restoring"})
          unless max by (namespace, name) (warm_operator_engine_serving{namespace=~".+"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A CrewMemory does not match its spec.
          description: "The remedy is in: kubectl -n {{ $labels.namespace }} get crewmemory {{ $labels.name }}"

      # A tenant that only waits for its engine or its records is left to the alerts above.
      - alert: WarmTenantsNotReady
        expr: |
          count by (namespace, reason) (max by (namespace, name, reason) (warm_operator_resource_status{namespace=~".+",
            kind="MemoryTenant", state=~"reconciling|stalled",
            reason!~"Engine.*|LoadingKeys|Erasing|DataLost|AwaitingRestore|FindingBackups|Restoring"}))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: MemoryTenants do not match their specs.
          description: "{{ $value }} report {{ $labels.reason }}. The remedy is in: kubectl -n {{ $labels.namespace }} get memorytenants"

      - alert: WarmStorageNearlyFull
        expr: |
          max by (namespace, name) (warm_operator_nearly_full{namespace=~".+", kind="CrewMemory"})
          unless on (namespace, name) warm_operator_resource_status{namespace=~".+", kind="CrewMemory", state="hibernated"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An engine is running out of room, or has run out.
          description: "The remedy is in the condition NearlyFull: kubectl -n {{ $labels.namespace }} describe crewmemory {{ $labels.name }}"

      - alert: WarmTenantsNearlyFull
        expr: |
          count by (namespace, reason) (
            max by (namespace, name, reason) (warm_operator_nearly_full{namespace=~".+", kind="MemoryTenant"})
            unless on (namespace, name) warm_operator_resource_status{namespace=~".+", kind="MemoryTenant", state="hibernated"}
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Tenants are close to their quotas, or their saves are refused.
          description: "{{ $value }} report {{ $labels.reason }}. They are shown by: kubectl warm status -n {{ $labels.namespace }}"

      # The condition outlasts its cause by some minutes, so one short burst does not fire this.
      - alert: WarmEngineThrashing
        expr: max by (namespace, name) (warm_operator_thrashing{namespace=~".+"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: An engine's active tenants do not fit in its memory, so their requests are slow.
          description: Raise resources.limits.memory of {{ $labels.namespace }}/{{ $labels.name }}, or move tenants to another CrewMemory.

      # A certificate may last an hour or a year. It is late once it has been served for
      # twice the time that it has left, as issuers renew with a third to go.
      - alert: WarmCertificateExpiring
        expr: |
          (
              max by (namespace, name) (warm_operator_certificate_expiry_timestamp_seconds{namespace=~".+"}) < time() + 4 * 86400
                == max by (namespace, name) (warm_operator_certificate_expiry_timestamp_seconds{namespace=~".+"} offset 8d)
            or
              max by (namespace, name) (warm_operator_certificate_expiry_timestamp_seconds{namespace=~".+"}) < time() + 3 * 3600
                == max by (namespace, name) (warm_operator_certificate_expiry_timestamp_seconds{namespace=~".+"} offset 6h)
            or
              max by (namespace, name) (warm_operator_certificate_expiry_timestamp_seconds{namespace=~".+"}) < time() + 900
          )
          unless on (namespace, name) warm_operator_resource_status{namespace=~".+", kind="CrewMemory", state="hibernated"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: An engine's certificate has not been renewed.
          description: Renew the Secret in tls.secretRef of {{ $labels.namespace }}/{{ $labels.name }}. If it has none, read the CrewMemory's status.

      # The CrewMemory, and even its namespace, may be gone.
      - alert: WarmErasurePending
        expr: max by (namespace, name) (warm_operator_pending_erasures{namespace=~".+"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Deleted tenants' records are still stored.
          description: "{{ $labels.namespace }}/{{ $labels.name }} has {{ $value }} to erase. The cause is in: kubectl -n {{ $labels.namespace }} get events --field-selector reason=ErasureFailed"

      # A failure does not move the time that is due. The hour of waiting lets a CrewMemory that has woken catch up.
      - alert: WarmBackupOverdue
        expr: time() - max by (namespace, name) (warm_operator_backup_due_timestamp_seconds{namespace=~".+"}) > 3600
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A CrewMemory's backups are overdue.
          description: "One was due {{ $value | humanizeDuration }} ago. The cause is in the condition BackedUp: kubectl -n {{ $labels.namespace }} describe crewmemory {{ $labels.name }}"

  - name: warm-server
    rules:
      # A counter appears at its first increment, which increase() misses. The second term finds
      # one that is new on an engine that was already being scraped.
      - alert: WarmEngineFull
        expr: |
          sum by (namespace, job, code) (
              increase(warm_http_errors_total{namespace=~".+", code=~"disk_full|memory_full"}[15m]) > 0
            or
              (warm_http_errors_total{namespace=~".+", code=~"disk_full|memory_full"} unless warm_http_errors_total{namespace=~".+"} offset 15m)
              and on (namespace, job) warm_ready{namespace=~".+"} offset 15m
          )
        labels: {severity: critical}
        annotations:
          summary: An engine is refusing writes.
          description: "{{ $labels.namespace }}/{{ $labels.job }} answers {{ $labels.code }}. Give its volume or database more room, raise its memory limit, or delete records."

      - alert: WarmEngineErrors
        expr: |
          sum by (namespace, job) (rate(warm_http_requests_total{namespace=~".+", route=~"/api/.*|/mcp", status=~"500|503"}[5m]))
          / sum by (namespace, job) (rate(warm_http_requests_total{namespace=~".+", route=~"/api/.*|/mcp"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: An engine is failing requests.
          description: "{{ $labels.namespace }}/{{ $labels.job }} fails {{ $value | humanizePercentage }}. Its log has the cause; server_busy needs more memory."

      - alert: WarmQuotaNearlyUsed
        expr: max by (namespace, job, tenant, resource) (warm_tenant_quota_used_ratio{namespace=~".+"}) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A tenant is close to its quota.
          description: Raise quota.{{ $labels.resource }} of {{ $labels.namespace }}/{{ $labels.tenant }}, or delete records.

      # Fires only for uses more than half an hour apart, by when a mounted Secret has long been refreshed.
      - alert: WarmOldKeyInUse
        expr: time() - max by (namespace, job, tenant) (warm_tenant_expiring_key_last_use_timestamp_seconds{namespace=~".+"}) < 3600
        for: 90m
        labels: {severity: warning}
        annotations:
          summary: A crew still uses a replaced key.
          description: Restart the crews of {{ $labels.namespace }}/{{ $labels.tenant }} before its status.oldKeysExpireAt.
