//! Notices a stock controller running beside this one, as happens during a rolling image swap.
//!
//! Stock knows nothing of our Leases, so the only safe answer is to stand aside until it has gone.

use std::collections::BTreeMap;

use serde_json::Value;
use tiphys_object::Manifest;

/// Charts put a prefix of their own before it, in labels and in the container's name.
const COMPONENT: &str = "application-controller";

/// A pod of the controller's workload, whichever program it runs.
#[derive(Debug, PartialEq, Eq)]
pub struct ControllerPod {
    image: String,
    has_ended: bool,
}

/// `None` for a pod of anything else.
pub fn controller_pod(pod: &Value, workload: &str) -> Option<ControllerPod> {
    let containers = pod.list_at(&["spec", "containers"]);
    let controller = (containers.iter()).find(|it| it.str_at(&["name"]).ends_with(COMPONENT));
    let is_controller = controller.is_some()
        || pod.label("app.kubernetes.io/component") == Some(COMPONENT)
        || (pod.label("app.kubernetes.io/name"))
            .is_some_and(|name| name == workload || name.ends_with(COMPONENT));
    is_controller.then(|| ControllerPod {
        image: controller
            .or(containers.first())
            .map_or("", |container| container.str_at(&["image"]))
            .to_owned(),
        has_ended: matches!(pod.str_at(&["status", "phase"]), "Succeeded" | "Failed"),
    })
}

/// A pod counts as stock from its creation until it has ended, unless its image is this pod's own or
/// has `tiphys` in its name. A doubt is settled towards standing aside.
pub fn stock_pods<'a>(
    pods: impl Iterator<Item = (&'a String, &'a Option<ControllerPod>)>,
    host: &str,
) -> Vec<String> {
    let pods: BTreeMap<_, _> = pods
        .filter_map(|(name, pod)| Some((name.as_str(), pod.as_ref()?)))
        .collect();
    let own_image = pods.get(host).map(|pod| &pod.image);
    let is_stock = |pod: &ControllerPod| {
        !pod.has_ended && !pod.image.contains("tiphys") && Some(&pod.image) != own_image
    };
    pods.iter()
        .filter(|(_, pod)| is_stock(pod))
        .map(|(name, _)| name.to_string())
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const STOCK_NAME: &str = "argocd-application-controller";

    /// Pods are `(name, name label, image, phase)`, and this replica is `c-0`.
    #[track_caller]
    fn check(pods: &[(&str, &str, &str, &str)], expected: &[&str]) {
        let pods: BTreeMap<_, _> = (pods.iter())
            .map(|(name, label, image, phase)| {
                let pod = json!({
                    "metadata": {"labels": {"app.kubernetes.io/name": label}},
                    "spec": {"containers": [{"name": "proxy", "image": "mesh"}, {"name": label, "image": image}]},
                    "status": {"phase": phase},
                });
                (name.to_string(), controller_pod(&pod, "mine"))
            })
            .collect();
        assert_eq!(stock_pods(pods.iter(), "c-0"), expected);
    }

    #[test]
    fn a_stock_pod_counts_from_pending_until_it_has_ended() {
        check(
            &[
                ("c-1", STOCK_NAME, "argocd:v3", "Pending"),
                ("c-2", "mine", "argocd:v3", "Running"),
                ("c-3", "prod-application-controller", "argocd:v3", "Running"),
            ],
            &["c-1", "c-2", "c-3"],
        );
        check(
            &[
                ("c-1", STOCK_NAME, "argocd:v3", "Failed"),
                ("server", "argocd-server", "argocd:v3", "Running"),
            ],
            &[],
        );
    }

    #[test]
    fn other_tiphys_pods_are_not_stock() {
        check(
            &[
                ("c-0", STOCK_NAME, "ours:2", "Running"),
                ("c-1", STOCK_NAME, "ours:2", "Running"),
            ],
            &[],
        );
        check(
            &[
                ("c-0", STOCK_NAME, "tiphys:2", "Running"),
                ("c-1", STOCK_NAME, "tiphys:1", "Running"),
            ],
            &[],
        );
    }
}
