# For `promtool test rules`. Each case asks which alerts fire, so it also shows that no other does.
rule_files: [../../../../deploy/chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a restart, a handoff and a short outage of a cluster are no news
    interval: 1m
    input_series:
      - {series: 'tiphys_lease_valid{namespace="a",pod="0"}', values: 1 1 stale 1x20}
      - {series: 'tiphys_fleet_unowned_applications{namespace="a",dest_cluster="prod"}', values: _ _ _ 9 stale}
      - {series: 'tiphys_cluster_reachable{namespace="a",name="prod"}', values: 1 0 0 0 1x20}
      - {series: 'tiphys_no_progress_seconds{namespace="a",pod="0"}', values: 0 60 110 0x20}
      - {series: 'tiphys_slices{namespace="a",state="quarantined"}', values: 0x20}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}

  - name: held deletions fire unless they end by themselves
    interval: 1m
    input_series:
      - {series: 'tiphys_app_deletions_held{namespace="a",name="web",reason="limit"}', values: 1x10}
      - {series: 'tiphys_app_deletions_held{namespace="a",name="api",reason="unknown"}', values: 1x10}
    alert_rule_test:
      - alertname: TiphysDeletionsHeld
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, name: web, reason: limit}
            exp_annotations: {summary: Deletions of web wait for a person (limit).}

  - name: a controller that was never scraped
    alert_rule_test:
      - alertname: TiphysNoController
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: &frozen
              summary: No replica of Tiphys is working, so every status is frozen and nothing deploys.

  - name: one install has gone and one is cut off from its hub, while a third works
    interval: 1m
    input_series:
      - {series: 'tiphys_lease_valid{namespace="gone"}', values: 1 1 stale}
      - {series: 'tiphys_lease_valid{namespace="cut"}', values: 1 1 0x10}
      - {series: 'tiphys_lease_valid{namespace="fine",pod="0"}', values: 0x12}
      - {series: 'tiphys_lease_valid{namespace="fine",pod="1"}', values: 1x12}
    alert_rule_test:
      - alertname: TiphysNoController
        eval_time: 10m
        exp_alerts:
          - {exp_labels: {severity: critical, namespace: gone}, exp_annotations: *frozen}
          - {exp_labels: {severity: critical, namespace: cut}, exp_annotations: *frozen}

  - name: lasting faults fire once, however many replicas report them
    interval: 1m
    input_series:
      - {series: 'tiphys_fleet_unowned_applications{namespace="a",pod="0",dest_cluster="prod"}', values: 9x10}
      - {series: 'tiphys_fleet_unowned_applications{namespace="a",pod="1",dest_cluster="prod"}', values: 9x10}
      - {series: 'tiphys_fleet_stale_applications{namespace="a",pod="0",dest_cluster="edge"}', values: 313x10}
      - {series: 'tiphys_no_progress_seconds{namespace="a",pod="0"}', values: 0+60x10}
      - {series: 'tiphys_stalled{namespace="a",pod="0"}', values: 1x10}
      - {series: 'tiphys_stalled{namespace="a",pod="1"}', values: 0x10}
      - {series: 'tiphys_slices{namespace="a",state="quarantined"}', values: 0 1 0x8}
      - {series: 'tiphys_cluster_reachable{namespace="a",pod="0",name="edge",server="https://e"}', values: 0x10}
      - {series: 'tiphys_cluster_reachable{namespace="a",pod="1",name="edge",server="https://e"}', values: 1x10}
    alert_rule_test:
      - alertname: TiphysApplicationsUnowned
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: a, dest_cluster: prod}
            exp_annotations: {summary: 9 Applications of prod have no owner.}
      - alertname: TiphysApplicationsStale
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: a, dest_cluster: edge}
            exp_annotations: {summary: 313 Applications of edge are not being checked.}
      - alertname: TiphysNoProgress
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, pod: "0"}
            exp_annotations: {summary: "0 is alive, but its work has stopped completing."}
      - alertname: TiphysSliceQuarantined
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a}
            exp_annotations: {summary: Some Applications have crashed two owners in a row.}
      - alertname: TiphysClusterUnreachable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, name: edge, server: "https://e"}
            exp_annotations: {summary: "Tiphys cannot reach the cluster edge at https://e."}

  - name: a restarted dependency, a retried sync, a closed window and a few heals are no news
    interval: 1m
    input_series:
      - {series: 'tiphys_lease_valid{namespace="a"}', values: 1x40}
      - {series: 'tiphys_dependency_up{namespace="a",dependency="repo-server"}', values: 1 0 0 1x40}
      - {series: 'tiphys_dependency_up{namespace="a",dependency="redis"}', values: 1 0 0 0 1x40}
      - {series: 'tiphys_cluster_latency_seconds{namespace="a",dest_cluster="edge"}', values: 4x5 0.3x35}
      - {series: 'tiphys_blocked_applications{namespace="a",cause="sync-keeps-failing"}', values: 1 1 1 stale}
      - {series: 'tiphys_blocked_applications{namespace="a",cause="sync-window"}', values: 9x40}
      - {series: 'tiphys_app_self_heals_total{namespace="a",name="web"}', values: 1x5 2x5 3x30}
      - {series: 'tiphys_request_duration_seconds_bucket{namespace="a",peer="hub",le="1.0"}', values: 0+9x40}
      - {series: 'tiphys_request_duration_seconds_bucket{namespace="a",peer="hub",le="+Inf"}', values: 0+10x40}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[40m])', eval_time: 40m, exp_samples: []}

  - name: dead and slow dependencies, stuck work and a loop each fire once
    interval: 1m
    input_series:
      - {series: 'tiphys_lease_valid{namespace="a"}', values: 1x30}
      - {series: 'tiphys_dependency_up{namespace="a",pod="0",dependency="repo-server"}', values: 0x30}
      - {series: 'tiphys_dependency_up{namespace="a",pod="1",dependency="repo-server"}', values: 0x30}
      - {series: 'tiphys_dependency_up{namespace="a",pod="0",dependency="redis"}', values: 0x30}
      - {series: 'tiphys_cluster_latency_seconds{namespace="a",dest_cluster="edge"}', values: 4x30}
      - {series: 'tiphys_request_duration_seconds_bucket{namespace="a",peer="hub",le="1.0"}', values: 0+1x30}
      - {series: 'tiphys_request_duration_seconds_bucket{namespace="a",peer="hub",le="2.5"}', values: 0+10x30}
      - {series: 'tiphys_request_duration_seconds_bucket{namespace="a",peer="hub",le="+Inf"}', values: 0+10x30}
      - {series: 'tiphys_blocked_applications{namespace="a",pod="0",cause="stuck-operation"}', values: 1x30}
      - {series: 'tiphys_blocked_applications{namespace="a",pod="1",cause="stuck-operation"}', values: 2x30}
      - {series: 'tiphys_blocked_applications{namespace="a",pod="1",cause="stuck-deletion"}', values: 1x30}
      - {series: 'tiphys_blocked_applications{namespace="a",pod="1",cause="source-error"}', values: 9x30}
      - {series: 'tiphys_app_self_heals_total{namespace="a",name="web"}', values: 0+0.2x30}
    promql_expr_test:
      - expr: 'count by (alertname, cause) (ALERTS{alertstate="firing"})'
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TiphysRepoServerDown"}', value: 1}
          - {labels: '{alertname="TiphysRedisDown"}', value: 1}
          - {labels: '{alertname="TiphysClusterSlow"}', value: 1}
          - {labels: '{alertname="TiphysRequestsSlow"}', value: 1}
          - {labels: '{alertname="TiphysApplicationsStuck",cause="stuck-operation"}', value: 1}
          - {labels: '{alertname="TiphysApplicationsStuck",cause="stuck-deletion"}', value: 1}
          - {labels: '{alertname="TiphysApplicationsUncheckable",cause="source-error"}', value: 1}
          - {labels: '{alertname="TiphysSyncLoop"}', value: 1}

  - name: a kind that cannot be read fires, and a dead cluster fires only its own alert
    interval: 1m
    input_series:
      - {series: 'tiphys_cluster_reachable{namespace="a",name="strict",server="https://s"}', values: 1x20}
      - {series: 'tiphys_cluster_reachable{namespace="a",name="dead",server="https://d"}', values: 0x20}
      - {series: 'tiphys_cluster_reachable{namespace="a",server="https://nameless"}', values: 0x20}
      - {series: 'tiphys_blocked_applications{namespace="a",cause="cluster-unreachable",dest_cluster="strict"}', values: 2x20}
      - {series: 'tiphys_blocked_applications{namespace="a",cause="cluster-unreachable",dest_cluster="dead"}', values: 30x20}
      - {series: 'tiphys_blocked_applications{namespace="a",cause="cluster-unreachable",dest_cluster="https://nameless"}', values: 400x20}
    alert_rule_test:
      - alertname: TiphysApplicationsUncheckable
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, cause: cluster-unreachable}
            exp_annotations: {summary: "2 Applications cannot be compared: cluster-unreachable."}
