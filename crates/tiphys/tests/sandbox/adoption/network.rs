//! Installing Tiphys takes access from nothing. No network here enforces NetworkPolicies, so the
//! tests work out what each one allows.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use tiphys_argocd::LabelSelector;
use tiphys_object::Manifest;
use tiphys_sandbox::*;

use super::{CHART, rendered_installs};
use crate::support::tiphys_json;

const NAME: &str = "app.kubernetes.io/name";
const PORTS: [u64; 7] = [6379, 8080, 8081, 8082, 8084, 8086, 26379];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Pod {
    labels: BTreeMap<String, String>,
    ports: BTreeMap<String, u64>,
    is_in_namespace: bool,
}

impl Pod {
    fn of(workload: &Value) -> Option<Self> {
        let template = workload.at(&["spec", "template"])?;
        let containers = template.list_at(&["spec", "containers"]).iter();
        let ports = containers.flat_map(|it| it.list_at(&["ports"]));
        let port = |it: &Value| Some((it.str_at(&["name"]).into(), it["containerPort"].as_u64()?));
        Some(Self {
            labels: Deserialize::deserialize(&template["metadata"]["labels"]).ok()?,
            ports: ports.filter_map(port).collect(),
            is_in_namespace: true,
        })
    }

    fn name(&self) -> &str {
        (self.labels.get(NAME).or(self.labels.get("app"))).map_or("", |name| name)
    }

    fn is_selected_by(&self, selector: &Value) -> bool {
        LabelSelector::deserialize(selector)
            .unwrap()
            .matches(&self.labels)
    }
}

fn may_connect(objects: &[Value], from: &Pod, to: &Pod, port: u64) -> bool {
    let any_or_all =
        |list: &[Value], fits: &dyn Fn(&Value) -> bool| list.is_empty() || list.iter().any(fits);
    let is_peer = |peer: &Value| {
        (from.is_in_namespace || peer["namespaceSelector"] == json!({}))
            && peer
                .get("podSelector")
                .is_none_or(|it| from.is_selected_by(it))
    };
    let is_port =
        |it: &Value| it["port"] == port || to.ports.get(it.str_at(&["port"])) == Some(&port);
    let admits = |rule: &Value| {
        any_or_all(rule.list_at(&["from"]), &is_peer)
            && any_or_all(rule.list_at(&["ports"]), &is_port)
    };
    let policies = objects.iter().filter(|it| {
        it.kind() == "NetworkPolicy"
            && it["spec"]["policyTypes"] != json!(["Egress"])
            && to.is_selected_by(&it["spec"]["podSelector"])
    });
    let policies = Vec::from_iter(policies.cloned());
    any_or_all(&policies, &|it| {
        it.list_at(&["spec", "ingress"]).iter().any(admits)
    })
}

/// What each pod of an install, and one outside it, may reach.
fn access(install: &[Value], added: &[Value]) -> BTreeSet<String> {
    let pods = Vec::from_iter(install.iter().filter_map(Pod::of));
    let outsider = Pod {
        labels: [(NAME.into(), "outsider".into())].into(),
        ports: BTreeMap::new(),
        is_in_namespace: false,
    };
    let (objects, mut allowed) = ([install, added].concat(), BTreeSet::new());
    for from in pods.iter().chain([&outsider]) {
        for to in &pods {
            let ports = PORTS.iter().chain(to.ports.values());
            let open = ports.filter(|port| may_connect(&objects, from, to, **port));
            allowed.extend(open.map(|port| format!("{} to {}:{port}", from.name(), to.name())));
        }
    }
    allowed
}

#[track_caller]
fn judge(label: &str, install: &[Value], ours: &[Value]) {
    let (before, after) = (access(install, &[]), access(install, ours));
    let changed = Vec::from_iter(before.symmetric_difference(&after));
    assert!(
        changed.is_empty(),
        "{label}: access changes for {changed:#?}"
    );

    let tiphys = ours.iter().find_map(Pod::of).unwrap();
    let mut reached = 0;
    for service in install.iter().filter_map(Pod::of) {
        let port = match service.name() {
            "argocd-repo-server" => 8081,
            "argocd-commit-server" => 8086,
            "argocd-redis" | "argocd-redis-ha-haproxy" => 6379,
            _ => continue,
        };
        let objects = [install, ours].concat();
        assert!(
            may_connect(&objects, &tiphys, &service, port),
            "{label}: {service:?} shuts Tiphys out"
        );
        reached += usize::from(port != 8086);
    }
    assert_eq!(reached, 2, "{label}");
}

/// Both ways of the guide: Helm looks the policies up, or is given what preflight prints.
fn check(label: &str, install: &[Value]) -> Result<()> {
    let argo = Argo::on_shared_hub("network")?;
    for policy in install.iter().filter(|it| it.kind() == "NetworkPolicy") {
        let mut policy = policy.clone();
        policy["metadata"]["namespace"] = argo.namespace().into();
        argo.api().create(&policy)?;
    }
    let helm = |args: &[&str]| {
        let helm = argo
            .sandbox()
            .launch("helm")?
            .env("KUBECONFIG", argo.kubeconfig());
        helm.args(args)
            .args(["-n", argo.namespace()])
            .run()?
            .success()
    };
    let canary = "--set=mode=canary,image.repository=tiphys,rbac.clusterWide=false";
    // The second time, the chart finds policies of its own too.
    for _ in 0..2 {
        helm(&["upgrade", "--install", "tiphys", CHART, canary])?;
    }
    let ours = parse_yaml(&helm(&["get", "manifest", "tiphys"])?)?;
    judge(label, install, &ours);
    for policy in ours.iter().filter(|it| it.name().contains("-to-")) {
        let owner = policy["metadata"]["ownerReferences"][0].str_at(&["name"]);
        assert!(install.iter().any(|it| it.name() == owner), "{policy}");
    }

    let report = tiphys_json(&argo, &["preflight"])?;
    let mut findings = report.list_at(&["findings"]).iter();
    let printed = findings.find(|it| it["object"] == "NetworkPolicies");
    let values = printed.and_then(|it| it.str_at(&["message"]).split("the values ").nth(1));
    let file = argo.sandbox().new_folder("values")?.join("values.yaml");
    std::fs::write(&file, values.unwrap_or("networkPolicy: {enabled: false}"))?;
    let rendered = helm(&[
        "template",
        "tiphys",
        CHART,
        canary,
        "-f",
        &file.to_string_lossy(),
    ])?;
    judge(label, install, &parse_yaml(&rendered)?);
    Ok(())
}

#[test]
fn the_chart_lets_tiphys_in_and_shuts_nobody_out() -> Result<()> {
    let labels = |name: &str| json!({NAME: format!("argocd-{name}"), "release": "argocd"});
    let workload = |name| json!({"spec": {"template": {"metadata": {"labels": labels(name)}}}});
    let policy = |name: &str, spec: Value| json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": name}, "spec": spec});
    let guard = |name| {
        let rule = json!({"from": [{"podSelector": {"matchLabels": labels("server")}}]});
        policy(
            name,
            json!({"podSelector": {"matchLabels": labels(name)}, "ingress": [rule]}),
        )
    };
    let haproxy = "redis-ha-haproxy";
    let deny_all = policy("deny", json!({"podSelector": {}}));
    let egress = policy(
        "egress",
        json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": [{}]}),
    );
    for (label, redis, policies) in [
        ("no Ingress policy", "redis", vec![egress]),
        (
            "all guarded",
            "redis",
            vec![
                guard("redis"),
                guard("repo-server"),
                guard("commit-server"),
                guard("server"),
            ],
        ),
        ("HAProxy unguarded", haproxy, vec![guard("repo-server")]),
        ("all denied", haproxy, vec![deny_all, guard(haproxy)]),
    ] {
        let workloads = [
            "server",
            "application-controller",
            "repo-server",
            "commit-server",
            redis,
        ]
        .map(workload);
        check(label, &[&workloads[..], &policies].concat())?;
    }
    Ok(())
}

#[test]
#[ignore = "needs TIPHYS_TEST_INSTALLS, a folder of rendered installs"]
fn rendered_installs_of_argo_cd_lose_no_access() -> Result<()> {
    for (name, install) in rendered_installs()? {
        check(&name, &install)?;
        println!("{name} keeps its {} ways in", access(&install, &[]).len());
    }
    Ok(())
}
