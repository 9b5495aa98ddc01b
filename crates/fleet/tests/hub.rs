//! The driver against a real API server. The protocol's corner cases are the simulator's job.

use std::path::PathBuf;
use std::time::Instant;

use tiphys_client::{Connection, ConnectionConfig, Overrides};
use tiphys_fleet::{Config, Fleet, FleetView, StartError, set_drained};
use tiphys_ownership::placement::{self, Demand, Method};
use tiphys_ownership::{AppHash, Destination, Name, NotOwner, ReplicaId, State};
use tiphys_sandbox::{Cluster, Objects, Result, Value, json, wait_until};
use tokio::runtime::Runtime;

const APP: AppHash = AppHash(7);

/// One namespace of the shared API server, with `clusters` destinations to be owned.
struct Hub {
    runtime: Runtime,
    cluster: Cluster,
    config: ConnectionConfig,
    scratch: PathBuf,
    clusters: usize,
}

fn destination(index: usize) -> Destination {
    Destination::of("", &format!("cluster-{index}"))
}

fn config(host: &str) -> Config {
    Config {
        host: host.into(),
        method: Method::Balanced,
        shard: None,
        replicas: 0,
        dynamic: None,
    }
}

fn id(fleet: &Fleet) -> Option<ReplicaId> {
    fleet.holdings().borrow().replica
}

impl Hub {
    fn new(namespace: &str, clusters: usize) -> Result<Self> {
        let cluster = Cluster::shared()?;
        cluster.api().create_namespace(namespace)?;
        let config = ConnectionConfig::load(&Overrides {
            kubeconfig: Some(cluster.kubeconfig().into()),
            namespace: Some(namespace.into()),
            ..Overrides::default()
        })?;
        Ok(Self {
            runtime: Runtime::new()?,
            scratch: cluster.sandbox().new_folder(namespace)?,
            cluster,
            config,
            clusters,
        })
    }

    fn objects(&self, api_version: &str, kind: &str) -> Objects {
        self.cluster
            .api()
            .objects(api_version, kind, self.config.namespace())
    }

    fn leases(&self) -> Objects {
        self.objects("coordination.k8s.io/v1", "Lease")
    }

    fn view(&self) -> Result<FleetView> {
        let connection = Connection::new(&self.config)?;
        Ok(self
            .runtime
            .block_on(FleetView::load(&connection, self.config.namespace()))?)
    }

    fn start(&self, config: Config) -> Result<Fleet, StartError> {
        (self.runtime).block_on(Fleet::start(config, &self.config, &self.scratch))
    }

    fn join(&self, config: Config) -> Result<Fleet> {
        let fleet = self.start(config)?;
        let cluster = |index| placement::Cluster {
            registration: None,
            demand: vec![Demand {
                destination: destination(index),
                applications: vec![APP],
            }],
        };
        fleet.set_demand((0..self.clusters).map(cluster).collect());
        Ok(fleet)
    }

    /// Warms whatever is incoming until each replica serves so many destinations, and checks
    /// meanwhile that none is served twice.
    fn settle(&self, expected: &[(&Fleet, usize)]) -> Result<()> {
        wait_until("the replicas to serve their shares", || {
            for (fleet, _) in expected {
                for (destination, holding) in &fleet.holdings().borrow().destinations {
                    fleet.report_warm(destination, holding.incoming.clone());
                }
            }
            let mut served = vec![0; expected.len()];
            for destination in (0..self.clusters).map(destination) {
                let permits: Vec<_> = expected
                    .iter()
                    .map(|(it, _)| it.permit(&destination, APP))
                    .collect();
                assert!(
                    permits.iter().flatten().count() <= 1,
                    "{destination} has two owners"
                );
                (served.iter_mut().zip(permits))
                    .for_each(|(count, it)| *count += usize::from(it.is_ok()));
            }
            Ok(expected.iter().map(|(_, share)| *share).eq(served))
        })
    }

    fn wait_for_event(&self, reason: &str, message: &str) -> Result<()> {
        wait_until(message, || {
            let events = self.objects("v1", "Event").list()?;
            Ok(events
                .iter()
                .any(|it| it["reason"] == reason && it["message"] == message))
        })
    }
}

#[test]
fn a_leaver_hands_over_once_its_work_has_ended() -> Result<()> {
    let hub = Hub::new("leaving", 2)?;
    let old = hub.join(config("old"))?;
    hub.settle(&[(&old, 2)])?;
    let new = hub.join(config("new"))?;
    hub.settle(&[(&old, 1), (&new, 1)])?;

    let kept = |index| {
        Some((
            destination(index),
            old.permit(&destination(index), APP).ok()?,
        ))
    };
    let (destination, work) = (0..2).find_map(kept).unwrap();
    let leaver = old.clone();
    let leaving = hub.runtime.spawn(async move { leaver.leave().await });
    hub.settle(&[(&old, 0), (&new, 1)])?;
    assert!(work.is_draining());
    assert_eq!(work.check(Instant::now()), Ok(()));
    assert_eq!(
        old.permit(&destination, APP).err(),
        Some(NotOwner::HandingOff)
    );
    assert_eq!(
        new.permit(&destination, APP).err(),
        Some(NotOwner::Unassigned)
    );

    drop(work);
    hub.runtime.block_on(leaving)?;
    hub.settle(&[(&old, 0), (&new, 2)])?;
    hub.wait_for_event(
        "Moved",
        &format!("Moved {destination} from old to new: its owner was leaving"),
    )
}

#[test]
fn replicas_that_start_together_take_their_shares_with_no_handoff() -> Result<()> {
    let hub = Hub::new("together", 4)?;
    let one_of_two = |host| Config {
        replicas: 2,
        ..config(host)
    };
    let early = hub.join(one_of_two("controller-0"))?;
    wait_until("the first to be active", || {
        let replicas = hub.view()?.replicas;
        Ok(replicas.iter().any(|it| it.member.state == State::Active))
    })?;
    let late = hub.join(one_of_two("controller-1"))?;
    hub.settle(&[(&early, 2), (&late, 2)])?;
    for record in hub.view()?.records {
        assert_eq!(record.slices[0].previous, None, "{}", record.destination);
    }
    Ok(())
}

#[test]
fn a_replica_whose_peers_never_come_takes_everything() -> Result<()> {
    let hub = Hub::new("alone", 2)?;
    let alone = hub.join(Config {
        replicas: 3,
        ..config("controller-0")
    })?;
    hub.settle(&[(&alone, 2)])
}

#[test]
fn a_silent_replica_is_evicted_and_its_slices_are_taken() -> Result<()> {
    let hub = Hub::new("crash", 2)?;
    let (victim, heir) = (hub.join(config("victim"))?, hub.join(config("heir"))?);
    hub.settle(&[(&victim, 1), (&heir, 1)])?;
    let victim_id = id(&victim).unwrap();
    drop(victim);
    hub.settle(&[(&heir, 2)])?;
    assert_eq!(
        hub.view()?.replica(victim_id).unwrap().member.state,
        State::Evicted
    );
    hub.wait_for_event(
        "Evicted",
        "Evicted victim, which had stopped renewing its Lease",
    )
}

#[test]
fn draining_empties_a_replica_until_it_is_undone() -> Result<()> {
    let hub = Hub::new("drain", 4)?;
    let (a, b) = (hub.join(config("a"))?, hub.join(config("b"))?);
    hub.settle(&[(&a, 2), (&b, 2)])?;
    let connection = Connection::new(&hub.config)?;
    for (drained, shares) in [(true, [(&a, 0), (&b, 4)]), (false, [(&a, 2), (&b, 2)])] {
        hub.runtime
            .block_on(set_drained(&connection, "drain", id(&a).unwrap(), drained))?;
        hub.settle(&shares)?;
    }
    Ok(())
}

#[test]
fn a_replica_whose_lease_is_deleted_joins_again_under_a_new_id() -> Result<()> {
    let hub = Hub::new("deleted", 2)?;
    let fleet = hub.join(config("only"))?;
    hub.settle(&[(&fleet, 2)])?;
    let (first_id, work) = (id(&fleet).unwrap(), fleet.permit(&destination(0), APP)?);
    hub.leases()
        .delete(&Name::Record(destination(1).key()).to_string())?;
    hub.leases().delete(&Name::Replica(first_id).to_string())?;
    wait_until("the revocation", || {
        Ok(work.check(Instant::now()) == Err(NotOwner::Revoked))
    })?;
    drop(work);
    hub.settle(&[(&fleet, 2)])?;
    assert_ne!(id(&fleet), Some(first_id));
    assert_eq!(hub.view()?.replicas.len(), 1);
    Ok(())
}

#[test]
fn at_rest_only_the_replicas_own_leases_are_written() -> Result<()> {
    let hub = Hub::new("rest", 40)?;
    let fleet = hub.join(config("only"))?;
    hub.settle(&[(&fleet, 40)])?;
    let before = hub.view()?;
    let beat = |view: &FleetView| view.replicas[0].member.beat;
    wait_until("three renewals", || {
        Ok(beat(&fleet.view()) >= beat(&before) + 3)
    })?;
    assert_eq!(hub.view()?.records, before.records);
    Ok(())
}

#[test]
fn a_newer_format_is_left_alone_and_stops_the_next_start() -> Result<()> {
    let hub = Hub::new("newer", 2)?;
    let running = hub.join(config("running"))?;
    hub.settle(&[(&running, 2)])?;
    let name = Name::Record(destination(0).key()).to_string();
    let newer = json!({"metadata": {"annotations": {"tiphys/format": "3"}}});
    let newer = hub.leases().patch(&name, &newer)?;
    hub.settle(&[(&running, 1)])?;

    let error = hub.start(config("late")).err().unwrap();
    assert!(
        matches!(error, StartError::NewerFormat { format: 3, .. }),
        "{error}"
    );
    assert_eq!(hub.view()?.unreadable.len(), 1);
    assert_eq!(hub.leases().get(&name)?, newer);
    hub.leases().delete(&name)?;
    hub.settle(&[(&running, 2)])
}

#[test]
fn dynamic_mode_lists_the_shards_as_stock_does() -> Result<()> {
    let hub = Hub::new("dynamic", 2)?;
    let labels = json!({"app": "controller"});
    let pod = json!({"containers": [{"name": "controller", "image": "none"}]});
    hub.cluster.api().create(&json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "controller", "namespace": "dynamic"},
        "spec": {
            "replicas": 3,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }))?;
    let join = |host| {
        hub.join(Config {
            dynamic: Some("controller".into()),
            ..config(host)
        })
    };
    let wait_for_slots = |expected: &[&str]| {
        wait_until("the shard ConfigMap", || {
            let map = hub
                .objects("v1", "ConfigMap")
                .find("argocd-app-controller-shard-cm")?;
            let map = map.unwrap_or_default();
            let text = map["data"]["shardControllerMapping"]
                .as_str()
                .unwrap_or("[]");
            let slots: Vec<Value> = serde_json::from_str(text)?;
            for (number, slot) in slots.iter().enumerate() {
                assert_eq!(slot["ShardNumber"], number);
                assert_eq!(
                    slot["HeartbeatTime"].is_null(),
                    slot["ControllerName"] == ""
                );
            }
            Ok(slots
                .iter()
                .map(|slot| &slot["ControllerName"])
                .eq(expected))
        })
    };
    let first = join("first")?;
    wait_for_slots(&["first", "", ""])?;
    let _second = join("second")?;
    wait_for_slots(&["first", "second", ""])?;
    let leaving = hub.runtime.spawn(async move { first.leave().await });
    hub.objects("apps/v1", "Deployment")
        .patch("controller", &json!({"spec": {"replicas": 1}}))?;
    wait_for_slots(&["second"])?;
    leaving.abort();
    Ok(())
}
