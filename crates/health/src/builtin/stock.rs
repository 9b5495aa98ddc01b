//! The states that stock's built-in rules misread, so that a shadow can expect the difference.

use serde_json::Value;
use tiphys_argocd::HealthStatus::{self, Degraded, Healthy, Progressing};
use tiphys_object::Manifest;

use super::{condition, pod};

/// What stock makes of an object to which the built-in rule gives `ours`, and why that is wrong.
pub fn misread_by_stock(
    object: &Value,
    ours: HealthStatus,
) -> Option<(HealthStatus, &'static str)> {
    let rule = super::rule(object.group(), object.kind())?;
    let judge = |object: &Value| rule.apply(object).ok()?.status;
    judge(object).filter(|status| *status == ours)?;
    let mut seen = object.clone();
    let reason = match object.kind() {
        "HorizontalPodAutoscaler" if ours == Degraded => {
            let reason = "the autoscaler cannot compute its metrics";
            let conditions = super::autoscaler_conditions(object);
            let is_able = |it: &Value| it["type"] == "AbleToScale" && it["status"] == "True";
            return conditions.iter().any(is_able).then_some((Healthy, reason));
        }
        "Job" if ours == Progressing => {
            return condition(object, "Suspended")
                .map(|_| (Healthy, "the Job was resumed, and still runs"));
        }
        "DaemonSet" if object["spec"]["updateStrategy"]["type"] == "OnDelete" => {
            seen.remove_at(&["status", "desiredNumberScheduled"]);
            "its Pods are not available"
        }
        "StatefulSet" => {
            seen.remove_at(&["spec", "minReadySeconds"]);
            "its Pods are not available yet"
        }
        "Pod" => {
            seen.remove_at(&["metadata", "annotations", pod::IGNORE_RESTART_POLICY]);
            if object.str_at(&["status", "phase"]) == "Pending" {
                seen.remove_at(&["status", "initContainerStatuses"]);
            }
            if let Some(Value::Array(containers)) = seen.pointer_mut("/status/containerStatuses") {
                containers
                    .retain(|it| it.str_at(&["state", "waiting", "reason"]) != "InvalidImageName");
            }
            "stock overlooks an init container, an invalid image name or ignore-restart-policy"
        }
        _ => return None,
    };
    judge(&seen)
        .filter(|theirs| *theirs != ours)
        .map(|theirs| (theirs, reason))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_known_misreadings_are_expected() {
        let check = |fields: &str, ours, expected| {
            let object: Value = serde_saphyr::from_str(&format!("{{{fields}}}")).unwrap();
            assert_eq!(
                misread_by_stock(&object, ours).map(|it| it.0),
                expected,
                "{fields}"
            );
        };
        let job = "apiVersion: batch/v1, kind: Job";
        check(
            &format!("{job}, status: {{conditions: [{{type: Suspended, status: 'False'}}]}}"),
            Progressing,
            Some(Healthy),
        );
        check(job, Progressing, None);
        let pod =
            "apiVersion: v1, kind: Pod, spec: {restartPolicy: Always}, status: {phase: Pending";
        let crashing = "[{state: {waiting: {reason: CrashLoopBackOff}}}]}";
        check(
            &format!("{pod}, initContainerStatuses: {crashing}"),
            Degraded,
            Some(Progressing),
        );
        check(
            &format!("{pod}, containerStatuses: {crashing}"),
            Degraded,
            None,
        );
        let set = "apiVersion: apps/v1, kind: DaemonSet, spec: {updateStrategy: {type: OnDelete}}";
        check(
            &format!("{set}, status: {{desiredNumberScheduled: 1}}"),
            Progressing,
            Some(Healthy),
        );
    }
}
