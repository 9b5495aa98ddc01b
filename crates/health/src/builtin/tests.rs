//! Every branch of every built-in rule.

use serde_json::Value;
use tiphys_object::Manifest;

/// Each line is the object's other fields in YAML, ` => `, the status and its message.
fn check(api_version: &str, kind: &str, table: &str) {
    for line in table.trim().lines() {
        let (fields, expected) = line.split_once(" => ").unwrap();
        let yaml = format!(
            "{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: web, generation: 1}}, {fields}}}"
        );
        let object: Value = serde_saphyr::from_str(&yaml).unwrap();
        let verdict = match super::rule(object.group(), kind).unwrap().apply(&object) {
            Ok(health) => format!("{} {}", health.status.unwrap(), health.message),
            Err(error) => error,
        };
        assert_eq!(verdict.trim(), expected, "{kind} {fields}");
    }
}

#[test]
fn a_deployment_is_healthy_once_all_its_replicas_are_new_and_available() {
    check(
        "apps/v1",
        "Deployment",
        r#"
        spec: {paused: true} => Suspended Deployment is paused
        status: {} => Progressing Waiting for rollout to finish: observed deployment generation less than desired generation
        status: {observedGeneration: 1, conditions: [{type: Progressing, reason: ProgressDeadlineExceeded}]} => Degraded Deployment "web" exceeded its progress deadline
        spec: {replicas: 3}, status: {observedGeneration: 1, updatedReplicas: 1} => Progressing Waiting for rollout to finish: 1 out of 3 new replicas have been updated...
        status: {observedGeneration: 1, replicas: 3, updatedReplicas: 1} => Progressing Waiting for rollout to finish: 2 old replicas are pending termination...
        status: {observedGeneration: 1, updatedReplicas: 2, availableReplicas: 1} => Progressing Waiting for rollout to finish: 1 of 2 updated replicas are available...
        spec: {replicas: 0}, status: {observedGeneration: 1} => Healthy"#,
    );
    check(
        "apps/v1beta2",
        "Deployment",
        "spec: {} => unsupported Deployment GVK: apps/v1beta2, Kind=Deployment",
    );
}

#[test]
fn replica_sets_and_daemon_sets_wait_for_their_pods() {
    check(
        "apps/v1",
        "ReplicaSet",
        r#"
        status: {} => Progressing Waiting for rollout to finish: observed replica set generation less than desired generation
        status: {observedGeneration: 1, conditions: [{type: ReplicaFailure, status: "True", message: quota}]} => Degraded quota
        spec: {replicas: 2}, status: {observedGeneration: 1} => Progressing Waiting for rollout to finish: 0 out of 2 new replicas are available...
        status: {observedGeneration: 1} => Healthy"#,
    );
    check(
        "apps/v1",
        "DaemonSet",
        r#"
        status: {} => Progressing Waiting for rollout to finish: observed daemon set generation less than desired generation
        spec: {updateStrategy: {type: OnDelete}}, status: {observedGeneration: 1, desiredNumberScheduled: 2, numberAvailable: 2} => Healthy daemon set 0 out of 2 new pods have been updated
        spec: {updateStrategy: {type: OnDelete}}, status: {observedGeneration: 1, desiredNumberScheduled: 2} => Progressing Waiting for daemon set "web" rollout to finish: 0 of 2 updated pods are available...
        status: {observedGeneration: 1, desiredNumberScheduled: 2} => Progressing Waiting for daemon set "web" rollout to finish: 0 out of 2 new pods have been updated...
        status: {observedGeneration: 1, desiredNumberScheduled: 2, updatedNumberScheduled: 2} => Progressing Waiting for daemon set "web" rollout to finish: 0 of 2 updated pods are available...
        status: {observedGeneration: 1} => Healthy"#,
    );
}

#[test]
fn a_stateful_set_is_judged_by_its_update_strategy() {
    check(
        "apps/v1",
        "StatefulSet",
        r#"
        status: {} => Progressing Waiting for statefulset spec update to be observed...
        spec: {replicas: 3}, status: {observedGeneration: 1, readyReplicas: 1} => Progressing Waiting for 2 pods to be ready...
        spec: {replicas: 1, minReadySeconds: 30}, status: {observedGeneration: 1, readyReplicas: 1} => Progressing Waiting for 1 pods to be ready...
        spec: {replicas: 3, updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 1}}}, status: {observedGeneration: 1, readyReplicas: 3} => Progressing Waiting for partitioned roll out to finish: 0 out of 2 new pods have been updated...
        spec: {replicas: 3, updateStrategy: {type: RollingUpdate, rollingUpdate: {}}}, status: {observedGeneration: 1, readyReplicas: 3} => Healthy partitioned roll out complete: 0 new pods have been updated...
        spec: {updateStrategy: {type: OnDelete}}, status: {observedGeneration: 1, readyReplicas: 3} => Healthy statefulset has 3 ready pods
        status: {observedGeneration: 1, currentRevision: a, updateRevision: b} => Progressing waiting for statefulset rolling update to complete 0 pods at revision b...
        status: {observedGeneration: 1, currentReplicas: 2, currentRevision: a, updateRevision: a} => Healthy statefulset rolling update complete 2 pods at revision a..."#,
    );
}

#[test]
fn only_a_pod_that_always_restarts_is_degraded_by_a_waiting_container() {
    check(
        "v1",
        "Pod",
        r#"
        spec: {restartPolicy: Always}, status: {containerStatuses: [{state: {waiting: {reason: ErrImagePull, message: a}}}, {state: {waiting: {reason: CrashLoopBackOff, message: b}}}]} => Degraded a, b
        spec: {restartPolicy: Always}, status: {phase: Pending, initContainerStatuses: [{state: {waiting: {reason: CrashLoopBackOff, message: a}}}], containerStatuses: [{state: {waiting: {reason: PodInitializing}}}]} => Degraded a
        spec: {restartPolicy: Always}, status: {phase: Pending, containerStatuses: [{state: {waiting: {reason: InvalidImageName, message: a}}}]} => Degraded a
        spec: {restartPolicy: Never}, status: {phase: Pending, containerStatuses: [{state: {waiting: {reason: ErrImagePull}}}]} => Progressing
        spec: {restartPolicy: Always}, status: {phase: Running, conditions: [{type: Ready, status: "True"}]} => Healthy
        spec: {restartPolicy: Always}, status: {phase: Running, containerStatuses: [{lastState: {terminated: {}}}]} => Degraded
        spec: {restartPolicy: Never}, status: {phase: Running, conditions: [{type: Ready, status: "True"}]} => Progressing
        status: {phase: Succeeded, message: done} => Healthy done
        status: {phase: Failed, message: evicted} => Degraded evicted
        status: {phase: Failed, initContainerStatuses: [{state: {terminated: {exitCode: 0}}}], containerStatuses: [{name: c, state: {terminated: {exitCode: 2}}}]} => Degraded container "c" failed with exit code 2
        status: {phase: Failed, containerStatuses: [{state: {terminated: {exitCode: 137, reason: OOMKilled}}}]} => Degraded OOMKilled
        status: {} => Unknown"#,
    );
}

#[test]
fn a_pod_can_ask_to_be_judged_as_if_it_always_restarted() {
    let check = |hook: Option<&str>, expected| {
        let pod = serde_json::json!({
            "metadata": {"annotations": {"argocd.argoproj.io/ignore-restart-policy": "true", "argocd.argoproj.io/hook": hook}},
            "spec": {"restartPolicy": "Never"},
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
        });
        assert_eq!(super::pod::pod(&pod).status.unwrap().as_str(), expected);
    };
    check(None, "Healthy");
    check(Some("Sync"), "Progressing");
}

#[test]
fn a_job_ends_only_with_a_final_condition_that_is_true() {
    check(
        "batch/v1",
        "Job",
        r#"
        status: {} => Progressing
        status: {conditions: [{type: FailureTarget, status: "True"}, {type: Failed, status: "True", message: a}]} => Degraded a
        status: {conditions: [{type: Suspended, status: "False"}, {type: Complete, status: "True", message: a}]} => Healthy a
        status: {conditions: [{type: Suspended, status: "True", message: a}]} => Suspended a
        status: {conditions: [{type: Suspended, status: "False", message: resumed}]} => Progressing"#,
    );
}

#[test]
fn the_remaining_kinds_follow_one_field() {
    check(
        "autoscaling/v2",
        "HorizontalPodAutoscaler",
        r#"
        status: {} => Progressing Waiting to Autoscale
        status: {conditions: [{type: AbleToScale, status: "True", message: a}, {type: ScalingActive, status: "True"}, {type: ScalingLimited, status: "False"}]} => Healthy a
        status: {conditions: [{type: AbleToScale, status: "True", message: a}, {type: ScalingActive, status: "False", reason: ScalingDisabled}]} => Healthy a
        status: {conditions: [{type: AbleToScale, status: "True"}, {type: ScalingActive, status: "False", reason: FailedGetResourceMetric, message: b}]} => Degraded b
        status: {conditions: [{type: AbleToScale, status: "True"}, {type: ScalingActive, status: "False", reason: AmbiguousSelector, message: b}]} => Degraded b
        status: {conditions: [{type: AbleToScale, status: "False", reason: FailedGetScale, message: a}, {type: ScalingLimited, status: "True"}]} => Degraded a"#,
    );
    check(
        "v1",
        "Service",
        "
        spec: {} => Healthy
        spec: {type: LoadBalancer} => Progressing",
    );
    check(
        "networking.k8s.io/v1",
        "Ingress",
        "status: {loadBalancer: {ingress: [{}]}} => Healthy",
    );
    check(
        "apiregistration.k8s.io/v1",
        "APIService",
        r#"
        status: {} => Progressing Waiting to be processed
        status: {conditions: [{type: Available, status: "True", reason: Local, message: ok}]} => Healthy Local: ok"#,
    );
    check(
        "argoproj.io/v1alpha1",
        "Workflow",
        "
        status: {} => Progressing
        status: {phase: Error, message: lost} => Degraded lost
        status: {phase: Odd} => Unknown",
    );
}
