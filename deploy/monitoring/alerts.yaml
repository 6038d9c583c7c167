# Prometheus rules. With the Prometheus Operator, this is the spec of a PrometheusRule.
groups:
  - name: nodeinfo
    rules:
      - alert: NodeinfoDown
        expr: absent(nodeinfo_ready == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No nodeinfo replica is ready, so executors cannot see the cluster.
      - alert: NodeinfoStale
        expr: nodeinfo_stale == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot confirm its data. Its log gives the cause."
      - alert: NodeinfoRelistingOften
        expr: increase(nodeinfo_lists_total[30m]) > 10
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps listing all {{ $labels.kind }}, which loads the API server."
      - alert: NodeinfoUnreadableObjects
        expr: nodeinfo_unreadable_objects > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot decode some objects, and offers no room on their nodes."
      - alert: NodeinfoCallersNearLimit
        expr: nodeinfo_caller_bytes > 100 * 2^20
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is close to its memory budget for callers. Find the greedy one in its log, or add replicas."
      - alert: NodeinfoTlsReloadFailed
        expr: nodeinfo_tls_reload_failed == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not use its new TLS files, and still serves the old certificate."
      - alert: NodeinfoGroupUnavailable
        expr: max by (job, group) (nodeinfo_group_nodes{state="available"}) == 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: No node of group {{ $labels.group }} can take work.
