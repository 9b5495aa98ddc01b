//! Trees built from small clusters written as JSON.

use std::sync::Arc;

use serde_json::{Value, json};
use tiphys_object::{Manifest, ObjectKey};

use crate::*;

struct Cluster(Vec<Node>);

impl Graph for Cluster {
    fn get(&self, key: &ObjectKey) -> Option<&Node> {
        self.0.iter().find(|node| node.key() == *key)
    }

    fn owned_by(&self, uid: &Uid) -> impl Iterator<Item = &Node> {
        self.0
            .iter()
            .filter(move |node| node.owner_uids().any(|owner| owner == uid))
    }

    fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &Node> {
        self.0
            .iter()
            .filter(move |node| node.namespace() == namespace)
    }

    fn pods_on(&self, host: &str) -> impl Iterator<Item = &Node> {
        self.0.iter().filter(move |node| node.host() == Some(host))
    }
}

impl Cluster {
    fn of(objects: &[Value]) -> Self {
        let nodes = Nodes::default();
        let read = |object: &Value| {
            let verdicts = Verdicts {
                instance: object.label("app"),
                health: None,
            };
            nodes.read(object, &Arc::new(object.gvk()), verdicts, &["team".into()])
        };
        Self(objects.iter().map(read).collect())
    }

    /// The tree of an Application that manages the first object. The project forbids one name.
    fn tree(&self, orphans: Option<Orphans<'_>>) -> Tree {
        let managed = [Managed {
            key: self.0[0].key(),
            version: "v1".into(),
            live: true,
        }];
        let permits = &|key: &ObjectKey| key.name != "forbidden";
        build(
            self,
            &Scope {
                managed: &managed,
                permits,
                orphans,
                node_labels: &["zone".into()],
            },
        )
    }
}

/// `name` is `namespace/name`, or a bare name for a cluster-scoped object. It is also the UID.
fn object(api_version: &str, kind: &str, name: &str, mut rest: Value) -> Value {
    let (namespace, bare) = name.split_once('/').unwrap_or(("", name));
    rest.set_at(&["apiVersion"], api_version.into());
    rest.set_at(&["kind"], kind.into());
    rest.set_at(&["metadata", "namespace"], namespace.into());
    rest.set_at(&["metadata", "name"], bare.into());
    rest.set_at(&["metadata", "uid"], format!("{kind}:{name}").into());
    rest
}

fn thing(name: &str, owners: &[&str]) -> Value {
    let reference = |owner: &&str| {
        let bare = owner.rsplit('/').next();
        json!({"apiVersion": "x/v1", "kind": "Thing", "name": bare, "uid": format!("Thing:{owner}")})
    };
    let owners: Vec<_> = owners.iter().map(reference).collect();
    object(
        "x/v1",
        "Thing",
        name,
        json!({"metadata": {"ownerReferences": owners}}),
    )
}

fn tracked(mut object: Value, app: &str) -> Value {
    object.set_at(&["metadata", "labels", "app"], app.into());
    object
}

fn names(nodes: &[TreeNode]) -> Vec<&str> {
    nodes.iter().map(|entry| entry.node.name()).collect()
}

fn shown(object: Value) -> Value {
    json!(Cluster::of(&[object]).tree(None))["nodes"][0].take()
}

#[test]
fn a_node_is_small_and_replicas_share_their_details() {
    assert!(size_of::<Node>() <= 96, "{} bytes", size_of::<Node>());
    let pod = |name, host| {
        let spec = json!({"nodeName": host, "containers": [{"image": "web:1"}]});
        object("v1", "Pod", name, json!({"spec": spec}))
    };
    let Cluster(pods) = Cluster::of(&[pod("n/a", "one"), pod("n/b", "two")]);
    let info = |index: usize| pods[index].info().unwrap();
    assert!(std::ptr::eq(info(0), info(1)));
}

#[test]
fn descendants_stop_at_cycles_namespaces_and_forbidden_objects() {
    let cluster = Cluster::of(&[
        thing("root", &[]),
        thing("n/a", &["root", "n/b"]),
        thing("n/b", &["n/a"]),
        thing("other/elsewhere", &["n/a"]),
        thing("n/forbidden", &["n/a"]),
        thing("n/hidden", &["n/forbidden"]),
    ]);
    let tree = cluster.tree(None);
    assert_eq!(names(&tree.nodes), ["root", "a", "b"]);
    assert_eq!(
        json!(tree)["nodes"][1]["parentRefs"],
        json!([
            {"group": "x", "version": "v1", "kind": "Thing", "name": "root", "uid": "Thing:root"},
            {"group": "x", "version": "v1", "kind": "Thing", "namespace": "n", "name": "b", "uid": "Thing:n/b"},
        ])
    );
    assert_eq!(instance_of(&cluster, &cluster.0[1]), None);
}

#[test]
fn inferred_owners_adopt_an_object_and_keep_it_from_being_a_root() {
    let check = |parent: Value, child: Value, adopted: bool| {
        let cluster = Cluster::of(&[tracked(parent.clone(), "web"), child.clone()]);
        let tree = json!(cluster.tree(None));
        let mut nodes = tree.list_at(&["nodes"]).iter();
        let parent_uid = nodes.find_map(|node| node["parentRefs"][0]["uid"].as_str());
        assert_eq!(parent_uid, adopted.then_some(parent.uid()), "{child}");
        assert_eq!(is_ownerless(&cluster, &cluster.0[1]), !adopted, "{child}");
        assert_eq!(
            instance_of(&cluster, &cluster.0[1]),
            adopted.then_some("web")
        );
    };
    let core = |kind, name| object("v1", kind, name, json!({}));
    check(core("Service", "n/web"), core("Endpoints", "n/web"), true);

    let templates = json!({"spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}});
    let set = object("apps/v1", "StatefulSet", "n/my-db", templates);
    for (claim, adopted) in [
        ("n/data-my-db-12", true),
        ("n/old-data-my-db-0", true),
        ("n/logs-my-db-0", false),
        ("n/data-my-db-", false),
        ("other/data-my-db-0", false),
    ] {
        check(set.clone(), core("PersistentVolumeClaim", claim), adopted);
    }

    for (secret_type, adopted) in [
        ("kubernetes.io/service-account-token", true),
        ("Opaque", false),
    ] {
        let annotations = json!({
            "kubernetes.io/service-account.name": "bot",
            "kubernetes.io/service-account.uid": "ServiceAccount:n/bot",
        });
        let rest = json!({"type": secret_type, "metadata": {"annotations": annotations}});
        check(
            core("ServiceAccount", "n/bot"),
            object("v1", "Secret", "n/token", rest),
            adopted,
        );
    }

    let member = json!({"metadata": {"annotations": {"olm.operatorGroup": "all"}}});
    check(
        object(
            "operators.coreos.com/v1",
            "OperatorGroup",
            "n/all",
            json!({}),
        ),
        object(
            "operators.coreos.com/v1alpha1",
            "ClusterServiceVersion",
            "n/db",
            member,
        ),
        true,
    );
}

#[test]
fn orphans_are_what_no_existing_application_accounts_for() {
    let cluster = Cluster::of(&[
        thing("n/managed", &[]),
        thing("n/stray", &[]),
        thing("n/stray-child", &["n/stray"]),
        tracked(thing("n/of-a-deleted-app", &[]), "gone"),
        tracked(thing("n/of-another-app", &[]), "other"),
        thing("n/ignored", &[]),
        thing("n/forbidden", &[]),
        thing("elsewhere/far", &[]),
        object("v1", "ServiceAccount", "n/default", json!({})),
    ]);
    let tree = cluster.tree(Some(Orphans {
        namespace: "n",
        ignores: &|key| key.name == "ignored",
        app_exists: &|app| app == "other",
    }));
    assert_eq!(
        names(&tree.orphaned_nodes),
        ["of-a-deleted-app", "stray", "stray-child"]
    );

    let parts = tree.split(3);
    assert_eq!(json!(parts[0])["shardsCount"], 2);
    assert_eq!(
        names(&parts[0].orphaned_nodes),
        ["of-a-deleted-app", "stray"]
    );
    assert_eq!(names(&parts[1].orphaned_nodes), ["stray-child"]);
    assert_eq!(json!(Tree::default().split(3)), json!([{}]));
}

#[test]
fn an_absent_object_is_missing() {
    let key = ObjectKey::new("", "ConfigMap", "n", "a");
    let managed = &[Managed {
        key,
        version: "v1".into(),
        live: false,
    }];
    let scope = Scope {
        managed,
        permits: &|_| true,
        orphans: None,
        node_labels: &[],
    };
    assert_eq!(
        json!(build(&Cluster::of(&[]), &scope)),
        json!({"nodes": [{
            "version": "v1", "kind": "ConfigMap", "namespace": "n", "name": "a",
            "health": {"status": "Missing"},
        }]})
    );
}

#[test]
fn a_pod_says_what_kubectl_would() {
    let check = |status: Value, expected: &str| {
        let spec = json!({
            "initContainers": [{"name": "proxy", "restartPolicy": "Always"}, {"name": "setup"}],
            "containers": [{"name": "a"}, {"name": "b"}],
        });
        let node = shown(object(
            "v1",
            "Pod",
            "n/p",
            json!({"spec": spec, "status": status}),
        ));
        let values: Vec<_> = node
            .list_at(&["info"])
            .iter()
            .filter_map(|item| item["value"].as_str())
            .collect();
        assert_eq!(values.join(" "), expected);
    };
    let proxy = json!({"name": "proxy", "started": true, "ready": true});
    let running = json!({"ready": true, "state": {"running": {}}});
    let ended = |terminated| json!({"restartCount": 2, "state": {"terminated": terminated}});
    check(json!({"phase": "Pending"}), "Pending 0/3 0 0");
    check(
        json!({"phase": "Failed", "reason": "Evicted"}),
        "Evicted 0/3",
    );
    check(
        json!({"initContainerStatuses": [proxy, {}]}),
        "Init:1/2 1/3 0 0",
    );
    check(
        json!({"initContainerStatuses": [ended(json!({"exitCode": 1, "signal": 9}))]}),
        "Init:Signal:9 0/3 2 0 0",
    );
    check(
        json!({"containerStatuses": [ended(json!({"exitCode": 3})), running]}),
        "ExitCode:3 1/3 2 0 0",
    );
    check(
        json!({"containerStatuses": [ended(json!({"reason": "Completed"})), running]}),
        "Running 1/3 2 0 0",
    );
    check(
        json!({"conditions": [{"type": "PodScheduled", "reason": "SchedulingGated"}]}),
        "SchedulingGated 0/3 0 0",
    );
}

#[test]
fn a_host_adds_up_the_requests_of_its_unfinished_pods() {
    let asks = |cpu| json!({"image": "web:1", "resources": {"requests": {"cpu": cpu}}});
    let pod = |name, phase, init| {
        let spec = json!({"nodeName": "m", "initContainers": [asks(init)], "containers": [asks("100m"), asks("0.2")]});
        object(
            "v1",
            "Pod",
            name,
            json!({"spec": spec, "status": {"phase": phase}}),
        )
    };
    let machine = json!({
        "metadata": {"labels": {"zone": "a", "rack": "7"}},
        "status": {"capacity": {"cpu": "4", "memory": "1Ki", "pods": "9"}, "nodeInfo": {"osImage": "x"}},
    });
    let tree = Cluster::of(&[
        pod("n/ours", "Running", "250m"),
        pod("n/theirs", "Running", "1"),
        pod("n/done", "Succeeded", "1"),
        object("v1", "Node", "m", machine),
    ])
    .tree(None);
    assert_eq!(
        json!(tree.hosts),
        json!([{
            "name": "m", "labels": {"zone": "a"}, "systemInfo": {"osImage": "x"},
            "resourcesInfo": [
                {"resourceName": "cpu", "requestedByApp": 300, "requestedByNeighbors": 1000, "capacity": 4000},
                {"resourceName": "memory", "capacity": 1_024_000},
            ],
        }])
    );
    assert_eq!(tree.summary([]).images, ["web:1"]);
}

#[test]
fn an_ingress_links_to_each_path_and_to_nothing_but_the_web() {
    let path = |path| json!({"path": path, "backend": {"service": {"name": "web"}}});
    let node = shown(object(
        "networking.k8s.io/v1",
        "Ingress",
        "n/i",
        json!({
            "metadata": {"labels": {"team": "blue"}, "annotations": {
                "link.argocd.argoproj.io/docs": "Docs|https://docs.example.com",
                "link.argocd.argoproj.io/script": "Docs|javascript:alert(1)",
            }},
            "spec": {"tls": [{"secretName": "s"}], "rules": [
                {"host": "example.com", "http": {"paths": [path("/a/*")]}},
                {"http": {"paths": [path("/b")]}},
            ]},
            "status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}},
        }),
    ));
    assert_eq!(node["info"], json!([{"name": "team", "value": "blue"}]));
    assert_eq!(
        node["networkingInfo"],
        json!({
            "targetRefs": [{"kind": "Service", "namespace": "n", "name": "web"}],
            "ingress": [{"ip": "192.0.2.1"}],
            "externalURLs": ["Docs|https://docs.example.com", "https://192.0.2.1/b", "https://example.com/a/"],
        })
    );
}

#[test]
fn a_gateway_links_to_each_listener_and_a_route_names_both_its_ends() {
    let networking = |kind, body| {
        shown(object("gateway.networking.k8s.io/v1", kind, "n/g", body))["networkingInfo"].take()
    };
    let mut gateway = json!({
        "spec": {"listeners": [
            {"protocol": "HTTPS", "port": 443, "hostname": "shop.example.com"},
            {"protocol": "HTTP", "port": 8080, "hostname": "*"},
        ]},
        "status": {"addresses": [
            {"value": "2001:db8::1"}, {"type": "Hostname", "value": "lb.example.com"},
            {"type": "NamedAddress", "value": "x"}, {"type": "Hostname"},
        ]},
    });
    let ingress = json!([{"ip": "2001:db8::1"}, {"hostname": "lb.example.com"}]);
    let urls = [
        "http://[2001:db8::1]:8080",
        "http://lb.example.com:8080",
        "https://shop.example.com",
    ];
    assert_eq!(
        networking("Gateway", gateway.clone()),
        json!({"ingress": ingress, "externalURLs": urls})
    );
    gateway["metadata"] =
        json!({"annotations": {"argocd.argoproj.io/ignore-default-links": "true"}});
    assert_eq!(networking("Gateway", gateway), json!({"ingress": ingress}));

    let backends = json!({"backendRefs": [{"name": "web"}, {"port": 1}]});
    let route = json!({"spec": {"parentRefs": [{"name": "g", "namespace": "edge"}], "rules": [backends, backends]}});
    assert_eq!(
        networking("GRPCRoute", route),
        json!({"targetRefs": [
            {"kind": "Service", "namespace": "n", "name": "web"},
            {"group": "gateway.networking.k8s.io", "kind": "Gateway", "namespace": "edge", "name": "g"},
        ]})
    );
}
