# Prometheus rules. docs/operations.md has an entry for each alert.
# `namespace` is the label that Prometheus gives the scraped pod.
groups:
  - name: tiphys
    rules:
      - alert: TiphysNoController
        # The first half notices one install among several, for six hours after it was last seen.
        expr: |
          (
            max by (namespace) (max_over_time(tiphys_lease_valid[6h]))
            unless max by (namespace) (tiphys_lease_valid == 1)
          )
          or on () absent(tiphys_lease_valid == 1)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No replica of Tiphys is working, so every status is frozen and nothing deploys.

      - alert: TiphysApplicationsUnowned
        expr: max by (namespace, dest_cluster) (tiphys_fleet_unowned_applications) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} Applications of {{ $labels.dest_cluster }} have no owner."

      - alert: TiphysApplicationsStale
        expr: max by (namespace, dest_cluster) (tiphys_fleet_stale_applications) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} Applications of {{ $labels.dest_cluster }} are not being checked."

      - alert: TiphysNoProgress
        expr: max by (namespace, pod) (tiphys_no_progress_seconds > 120 or tiphys_stalled == 1)
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.pod }} is alive, but its work has stopped completing."

      - alert: TiphysDeletionsHeld
        # A wait for other Applications' renders ends by itself.
        expr: max by (namespace, name, reason) (tiphys_app_deletions_held{reason!="unknown"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Deletions of {{ $labels.name }} wait for a person ({{ $labels.reason }})."

      - alert: TiphysSliceQuarantined
        # The gauge is zero during each retry.
        expr: max by (namespace) (max_over_time(tiphys_slices{state="quarantined"}[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: Some Applications have crashed two owners in a row.

      - alert: TiphysClusterUnreachable
        expr: min by (namespace, server, name) (tiphys_cluster_reachable) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Tiphys cannot reach the cluster {{ $labels.name }} at {{ $labels.server }}."
