//! Small installs for the tests of the commands.

use std::sync::Arc;

use serde_json::{Value, json};
use tiphys_argocd::Time;
use tiphys_fleet::ReplicaView;
use tiphys_ownership::placement::Reason;
use tiphys_ownership::{
    Cause, Destination, Entry, Holder, Member, Move, Record, ReplicaId, Slice, State, Successor,
};

use super::{Install, workload};

/// The time at which the tests look, in Unix seconds.
pub const NOW: i64 = 1_000_000_000;

pub fn ago(seconds: i64) -> Time {
    Time::from_unix(NOW - seconds)
}

/// Its UID is its name, so round-robin deals in alphabetical order after the local cluster.
pub fn cluster(name: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Secret",
        "metadata": {
            "name": name, "namespace": "argocd", "uid": name,
            "labels": {"argocd.argoproj.io/secret-type": "cluster"},
        },
        "stringData": {
            "name": name, "server": format!("https://{name}"),
            "config": r#"{"bearerToken": "hunter2"}"#,
        },
    })
}

/// Green, and checked a minute ago.
pub fn app(name: &str, cluster: &str) -> Value {
    json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "Application",
        "metadata": {"name": name, "namespace": "argocd"},
        "spec": {"destination": {"server": format!("https://{cluster}")}},
        "status": {
            "reconciledAt": ago(60), "sync": {"status": "Synced"}, "health": {"status": "Healthy"},
        },
    })
}

pub fn stateful_set(replicas: u32, env: &[(&str, &str)]) -> Value {
    let env: Vec<_> = env
        .iter()
        .map(|(name, value)| json!({"name": name, "value": value}))
        .collect();
    json!({
        "apiVersion": "apps/v1", "kind": "StatefulSet",
        "metadata": {"name": workload::LABEL.1, "namespace": "argocd"},
        "spec": {"replicas": replicas, "template": {"spec": {"containers": [{"env": env}]}}},
    })
}

/// Clusters with so many Applications each, under stock's round-robin.
pub fn fleet(replicas: u32, sizes: &[(&str, usize)]) -> Vec<Value> {
    let env = [
        ("ARGOCD_CONTROLLER_REPLICAS", &*replicas.to_string()),
        ("ARGOCD_CONTROLLER_SHARDING_ALGORITHM", "round-robin"),
    ];
    let mut objects = vec![stateful_set(replicas, &env)];
    for &(name, size) in sizes {
        objects.push(cluster(name));
        objects.extend((0..size).map(|n| app(&format!("{name}-{n}"), name)));
    }
    objects
}

pub fn install(objects: Vec<Value>) -> Install {
    Install::from_objects(objects).unwrap()
}

/// Two replicas of Tiphys. They share the cluster `big`, and `small` is moving between them.
pub fn split_fleet() -> Install {
    let at = |seconds| tiphys_ownership::Time((NOW - seconds) as u64 * 1000);
    let holder = |number: u64| Holder {
        id: ReplicaId(0x1111_1111_1111_1111 * (number + 1)),
        host: format!("controller-{number}").into(),
    };
    let replica = |number| ReplicaView {
        id: holder(number).id,
        member: Arc::new(Member {
            term: tiphys_ownership::STANDARD_TERM,
            behind: false,
            host: holder(number).host,
            beat: 0,
            renewed: at(1),
            state: State::Active,
            drained: false,
            shard: Some(number as u32),
            standby: None,
            notes: [].into(),
            loads: [].into(),
            report: None,
            vouches: None,
        }),
        joined: ago(600).timestamp(),
        renewed: ago(1).timestamp(),
    };
    let entry = |slice, owner, reason, previous: Option<u64>| Entry {
        slice,
        owner: Some(holder(owner)),
        since: at(300),
        cause: Cause::Planned(reason),
        previous: previous.map(holder),
        successor: None,
        strikes: 0,
        reconciled: true,
    };
    let record = |name: &str, slices, moves| {
        let destination = Destination::of(&format!("https://{name}"), "");
        Arc::new(Record {
            destination,
            serial: 1,
            open: true,
            slices,
            moves,
        })
    };
    let (lower, upper) = (
        Slice::new(0, 0x7fff_ffff),
        Slice::new(0x8000_0000, u32::MAX),
    );
    let cause = Cause::Planned(Reason::Split);
    let split = Move {
        at: at(300),
        slice: upper,
        from: Some(holder(0)),
        to: holder(1),
        cause,
    };
    let big = vec![
        entry(lower, 0, Reason::New, None),
        entry(upper, 1, Reason::Split, Some(0)),
    ];
    let successor = Some(Successor {
        id: holder(1).id,
        cause: Cause::Planned(Reason::Balance),
    });
    let small = vec![Entry {
        successor,
        ..entry(Slice::WHOLE, 0, Reason::New, None)
    }];

    let mut install = install(fleet(2, &[("big", 100), ("small", 3)]));
    install.fleet.replicas = vec![replica(0), replica(1)];
    install.fleet.records = vec![
        record("big", big, vec![split]),
        record("small", small, Vec::new()),
    ];
    install
}

/// Puts a report on the Lease of a replica.
pub fn share(install: &mut Install, replica: usize, report: Value) {
    Arc::make_mut(&mut install.fleet.replicas[replica].member).report =
        Some(report.to_string().into());
}
