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

      - alert: TiphysRepoServerDown
        expr: min by (namespace) (tiphys_dependency_up{dependency="repo-server"}) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The repo-server does not answer, so no new commit is seen or deployed.

      - alert: TiphysRedisDown
        expr: min by (namespace) (tiphys_dependency_up{dependency="redis"}) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Redis does not answer, so the UI shows old trees and diffs.

      - alert: TiphysClusterSlow
        expr: max by (namespace, dest_cluster) (tiphys_cluster_latency_seconds) >= 2
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.dest_cluster }} takes {{ $value }} s to answer a trivial request."

      - alert: TiphysRequestsSlow
        expr: |
          histogram_quantile(0.5, sum by (namespace, peer, le) (
            rate(tiphys_request_duration_seconds_bucket{peer="hub"}[10m])
          )) > 1
          or histogram_quantile(0.5, sum by (namespace, peer, le) (
            rate(tiphys_request_duration_seconds_bucket{peer="repo-server"}[10m])
          )) > 10
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Most requests to the {{ $labels.peer }} are slow."

      - alert: TiphysApplicationsStuck
        # A sync or a deletion has run for ten minutes before it counts as stuck.
        expr: |
          sum by (namespace, cause) (tiphys_blocked_applications{
            cause=~"stuck-operation|stuck-deletion|sync-not-started|sync-keeps-failing|sync-failed|sync-refused"
          }) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} Applications are stuck: {{ $labels.cause }}."

      - alert: TiphysApplicationsUncheckable
        # A cluster that answers may still refuse a kind. One that does not has its own alert.
        expr: |
          sum by (namespace, cause) (
            tiphys_blocked_applications{
              cause=~"unresolved-destination|unknown-field|invalid-spec|source-error|hydration-failed|error-condition|cluster-listing|cluster-unreachable"
            }
            unless on (namespace, dest_cluster) (
              label_replace(tiphys_cluster_reachable == 0, "dest_cluster", "$1", "name", "(.+)")
              or label_replace(tiphys_cluster_reachable == 0, "dest_cluster", "$1", "server", "(.+)")
            )
          ) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} Applications cannot be compared: {{ $labels.cause }}."

      - alert: TiphysSyncLoop
        # By default the pauses between heals grow to five minutes. A PodMonitor keeps the
        # Application's own namespace as exported_namespace.
        expr: sum by (namespace, exported_namespace, name) (increase(tiphys_app_self_heals_total[30m])) >= 5
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.name }} is healed again and again, since something keeps changing its objects."
