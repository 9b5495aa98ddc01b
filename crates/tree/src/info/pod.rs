//! A Pod's status in a word, its readiness and its requests.

use std::collections::BTreeSet;

use serde_json::Value;
use tiphys_object::{Manifest, Str};

use super::{Amounts, Item};

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Pod {
    /// The STATUS column of `kubectl get pods`.
    reason: Str,
    ready: usize,
    containers: usize,
    restarts: i64,
    pub finished: bool,
    pub requests: Amounts,
    pub images: Box<[Str]>,
}

impl Pod {
    pub(super) fn of(object: &Value) -> Self {
        let regular = object.list_at(&["spec", "containers"]);
        let init = object.list_at(&["spec", "initContainers"]);
        let images = regular.iter().chain(init);
        let images: BTreeSet<_> = images
            .map(|container| container.str_at(&["image"]))
            .collect();
        let phase = object.str_at(&["status", "phase"]);
        let stated = object.str_at(&["status", "reason"]);
        let gated = condition(object, "PodScheduled")["reason"] == "SchedulingGated";
        let mut pod = Self {
            reason: match stated {
                _ if gated => "SchedulingGated".into(),
                "" => phase.into(),
                _ => stated.into(),
            },
            containers: regular.len() + init.iter().filter(|init| is_sidecar(init)).count(),
            finished: matches!(phase, "Succeeded" | "Failed"),
            requests: requests(object),
            images: images.into_iter().map(Str::from).collect(),
            ..Self::default()
        };
        let stalled = pod.count_init_containers(object, init);
        let initialized = stalled.is_none() || condition(object, "Initialized")["status"] == "True";
        if let Some(reason) = stalled {
            pod.reason = format!("Init:{reason}").into();
        }
        if initialized {
            pod.count_containers(object);
        }
        if object.is_terminating() && stated == "NodeLost" {
            pod.reason = "Unknown".into();
        } else if object.is_terminating() && !pod.finished {
            pod.reason = "Terminating".into();
        }
        pod
    }

    /// Counts up to the first init container that is not done, and says what holds that one up.
    fn count_init_containers(&mut self, object: &Value, specs: &[Value]) -> Option<String> {
        let statuses = object.list_at(&["status", "initContainerStatuses"]);
        for (done, status) in statuses.iter().enumerate() {
            self.count_restarts(status);
            let ended = status.at(&["state", "terminated"]);
            if ended.is_some_and(|ended| number(ended, "exitCode") == 0) {
                continue;
            }
            if status["started"] == true && is_sidecar(same_name(specs, status)) {
                self.ready += usize::from(status["ready"] == true);
                continue;
            }
            return Some(
                match (ended, status.str_at(&["state", "waiting", "reason"])) {
                    (Some(ended), _) => ending(ended),
                    (None, "" | "PodInitializing") => format!("{done}/{}", specs.len()),
                    (None, waiting) => waiting.into(),
                },
            );
        }
        None
    }

    /// The first container that is waiting or has ended gives the Pod its reason.
    fn count_containers(&mut self, object: &Value) {
        let mut first_reason = None;
        let mut running = 0;
        for status in object.list_at(&["status", "containerStatuses"]) {
            self.count_restarts(status);
            let reason = match status.str_at(&["state", "waiting", "reason"]) {
                "" => status.at(&["state", "terminated"]).map(ending),
                waiting => Some(waiting.into()),
            };
            let serves = status["ready"] == true && status.at(&["state", "running"]).is_some();
            running += usize::from(reason.is_none() && serves);
            first_reason = first_reason.or(reason);
        }
        self.ready += running;
        if let Some(reason) = first_reason {
            self.reason = reason.into();
        }
        if self.reason == "Completed" && running > 0 {
            self.reason = "Running".into();
        }
    }

    fn count_restarts(&mut self, status: &Value) {
        self.restarts = self.restarts.saturating_add(number(status, "restartCount"));
    }

    pub(super) fn items(&self, host: &str) -> impl Iterator<Item = Item> {
        let [cpu, memory, _] = self.requests.0;
        [
            (!self.reason.is_empty()).then(|| Item::new("Status Reason", self.reason.clone())),
            Some(Item::new("Node", host)),
            Some(Item::new(
                "Containers",
                format!("{}/{}", self.ready, self.containers),
            )),
            (self.restarts > 0).then(|| Item::new("Restart Count", self.restarts.to_string())),
            (!self.finished).then(|| Item::new("cpu", cpu.to_string())),
            (!self.finished).then(|| Item::new("memory", memory.to_string())),
        ]
        .into_iter()
        .flatten()
    }
}

fn ending(terminated: &Value) -> String {
    match (terminated.str_at(&["reason"]), number(terminated, "signal")) {
        ("", 0) => format!("ExitCode:{}", number(terminated, "exitCode")),
        ("", signal) => format!("Signal:{signal}"),
        (reason, _) => reason.into(),
    }
}

/// What the scheduler reserves: the most that the Pod needs at any one time, plus its overhead.
/// Sidecars keep running beside the init containers that follow them.
fn requests(pod: &Value) -> Amounts {
    let mut sidecars = Amounts::default();
    let mut starting = Amounts::default();
    for container in pod.list_at(&["spec", "initContainers"]) {
        if is_sidecar(container) {
            sidecars = sidecars.plus(resized(pod, container, "initContainerStatuses"));
        } else {
            let own = Amounts::of(container.at(&["resources", "requests"]));
            starting = starting.max(own.plus(sidecars));
        }
    }
    pod.list_at(&["spec", "containers"])
        .iter()
        .map(|container| resized(pod, container, "containerStatuses"))
        .fold(sidecars, Amounts::plus)
        .max(starting)
        .plus(Amounts::of(pod.at(&["spec", "overhead"])))
}

/// While a container is being resized it holds the larger of its old and its new requests.
fn resized(pod: &Value, container: &Value, statuses: &str) -> Amounts {
    let wanted = Amounts::of(container.at(&["resources", "requests"]));
    let status = same_name(pod.list_at(&["status", statuses]), container);
    let Some(actual) = status.get("resources") else {
        return wanted;
    };
    let held =
        Amounts::of(actual.get("requests")).max(Amounts::of(status.get("allocatedResources")));
    if condition(pod, "PodResizePending")["reason"] == "Infeasible" {
        held
    } else {
        held.max(wanted)
    }
}

fn is_sidecar(container: &Value) -> bool {
    container["restartPolicy"] == "Always"
}

fn same_name<'a>(list: &'a [Value], item: &Value) -> &'a Value {
    let found = list.iter().find(|other| other["name"] == item["name"]);
    found.unwrap_or(&Value::Null)
}

fn condition<'a>(pod: &'a Value, name: &str) -> &'a Value {
    let mut conditions = pod.list_at(&["status", "conditions"]).iter();
    let found = conditions.find(|condition| condition["type"] == name);
    found.unwrap_or(&Value::Null)
}

fn number(parent: &Value, field: &str) -> i64 {
    parent.i64_at(&[field]).unwrap_or_default()
}
