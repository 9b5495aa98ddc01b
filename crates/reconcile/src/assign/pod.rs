//! What is read from the pods in Argo CD's namespace, to tell stock's controller from Tiphys.

use jiff::Timestamp;
use serde_json::Value;
use tiphys_object::Manifest;

/// Charts put a prefix of their own before it, in labels and in the container's name.
const CONTROLLER: &str = "application-controller";
const REPO_SERVER: &str = "repo-server";
const LONGEST_HOST_NAME: usize = 63;

/// A pod of the controller's workload, whichever program it runs, or of the repo-server.
#[derive(Debug, PartialEq, Eq)]
pub struct ArgoPod {
    pub(super) name: String,
    pub(super) is_controller: bool,
    host_name: String,
    pub(super) image: Image,
    pub(super) stage: Stage,
    /// Unix seconds, as is the start of its running container.
    pub(super) created: i64,
    pub(super) started: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Its container has not started, or is between a crash and a restart.
    Waiting,
    Running,
    Ended,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Image {
    pub name: String,
    /// Empty until it has been pulled.
    digest: String,
}

impl Image {
    /// Whether `other` is this image, as far as can be told. A tag can be pushed again.
    pub fn covers(&self, other: &Self) -> bool {
        let is_unknown = self.digest.is_empty() || other.digest.is_empty();
        self.name == other.name && (is_unknown || self.digest == other.digest)
    }
}

impl ArgoPod {
    /// `None` for a pod of anything else. `workload` is the name of the controller's.
    pub fn read(pod: &Value, workload: &str) -> Option<Self> {
        let containers = pod.list_at(&["spec", "containers"]);
        let label = pod.label("app.kubernetes.io/name").unwrap_or_default();
        let container_of = |component: &str, is_labelled: bool| {
            let is_labelled = is_labelled
                || label.ends_with(component)
                || pod.label("app.kubernetes.io/component") == Some(component);
            let named = (containers.iter()).find(|it| it.str_at(&["name"]).ends_with(component));
            named.or(containers.first().filter(|_| is_labelled))
        };
        let controller = container_of(CONTROLLER, label == workload);
        let container = controller.or_else(|| container_of(REPO_SERVER, false))?;

        let statuses = pod.list_at(&["status", "containerStatuses"]);
        let status = statuses.iter().find(|it| it["name"] == container["name"]);
        let running = status.and_then(|it| it.at(&["state", "running"]));
        let second = |text: &str| Some(text.parse::<Timestamp>().ok()?.as_second());
        Some(Self {
            name: pod.name().to_owned(),
            is_controller: controller.is_some(),
            host_name: match pod.str_at(&["spec", "hostname"]) {
                _ if pod["spec"]["hostNetwork"] == true => pod.str_at(&["spec", "nodeName"]),
                "" => pod.name(),
                name => name,
            }
            .to_owned(),
            image: Image {
                name: container.str_at(&["image"]).to_owned(),
                digest: status.map_or("", |it| it.str_at(&["imageID"])).to_owned(),
            },
            stage: match (pod.str_at(&["status", "phase"]), status) {
                ("Succeeded" | "Failed", _) => Stage::Ended,
                ("Running" | "Unknown", None) => Stage::Running,
                _ if running.is_some() => Stage::Running,
                _ => Stage::Waiting,
            },
            created: second(pod.str_at(&["metadata", "creationTimestamp"])).unwrap_or(0),
            started: running.and_then(|it| second(it.str_at(&["startedAt"]))),
        })
    }

    /// A long name is cut short, and a node's may or may not have its domain.
    pub(super) fn has_host_name(&self, host: &str) -> bool {
        let short = |name: &'_ str| {
            let name = name.get(..LONGEST_HOST_NAME).unwrap_or(name);
            name.trim_end_matches(['-', '.']).to_owned()
        };
        let (own, host_in_short) = (short(&self.host_name), short(host));
        let is_within = |name: &str, full: &str| {
            full.strip_prefix(name)
                .is_some_and(|rest| rest.starts_with('.'))
        };
        host == self.name || own == host_in_short || is_within(&own, host) || is_within(host, &own)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(edit: Value) -> Option<ArgoPod> {
        let mut pod =
            json!({"metadata": {"name": "c-0"}, "spec": {"containers": [{"name": "main"}]}});
        json_patch::merge(&mut pod, &edit);
        ArgoPod::read(&pod, "mine")
    }

    #[test]
    fn a_controller_is_known_by_a_label_or_by_its_container() {
        let label = |key: &str, value| json!({"metadata": {"labels": {format!("app.kubernetes.io/{key}"): value}}});
        for (edit, expected) in [
            (label("name", "mine"), Some(true)),
            (label("name", "prod-application-controller"), Some(true)),
            (label("component", CONTROLLER), Some(true)),
            (
                json!({"spec": {"containers": [{"name": "proxy"}, {"name": CONTROLLER}]}}),
                Some(true),
            ),
            (label("name", "argocd-repo-server"), Some(false)),
            (label("name", "argocd-redis"), None),
        ] {
            assert_eq!(
                read(edit.clone()).map(|it| it.is_controller),
                expected,
                "{edit}"
            );
        }
    }

    #[test]
    fn a_pod_is_found_by_the_host_name_that_its_process_has() {
        let on_node = || json!({"hostNetwork": true, "nodeName": "ip-1.ec2.internal"});
        for (spec, host, expected) in [
            (json!({}), "c-0", true),
            (json!({}), "c-01", false),
            (json!({"hostname": "other"}), "other", true),
            (on_node(), "ip-1", true),
            (on_node(), "ip-10", false),
        ] {
            let pod = read(
                json!({"metadata": {"labels": {"app.kubernetes.io/name": "mine"}}, "spec": spec}),
            );
            assert_eq!(pod.unwrap().has_host_name(host), expected, "{host}");
        }
    }
}
