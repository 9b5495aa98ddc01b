//! Stock's methods and pins decide who really writes, as the audit log has it.

use tiphys_sandbox::fleet::{Fleet, Owners, Replicas, Workload};
use tiphys_sandbox::*;

use crate::support::tiphys;

#[test]
fn replicas_follow_the_method_and_pins_and_a_wrong_pin_gets_one_warning() -> Result<()> {
    let argo = Argo::on_shared_hub("pins")?;
    let fleet = Fleet::manual(&argo, &[1; 4])?;
    let template = argo
        .controller(&tiphys())
        .arg("--sharding-method=round-robin");
    let replicas = Replicas::start(template, Workload::StatefulSet, 2)?;
    let is_on = |owners: &Owners, cluster: &str, shard: usize| {
        owners.of(&format!("{cluster}-0")) == Some(replicas[shard].user())
    };

    // The local cluster has the empty id, and so the first turn.
    let mut clusters = fleet.clusters();
    clusters.sort_by_cached_key(|name| {
        argo.secrets()
            .get(name)
            .ok()
            .map(|it| it["metadata"]["uid"].to_string())
    });
    fleet.wait_for_owners("stock's shards", |owners| {
        clusters
            .iter()
            .zip([1, 0, 1, 0])
            .all(|(cluster, shard)| is_on(owners, cluster, shard))
    })?;

    let exclusive = json!({"metadata": {"annotations": {"tiphys/exclusive": "true"}}, "stringData": {"shard": "1"}});
    argo.secrets().patch(&clusters[1], &exclusive)?;
    fleet.pin(&clusters[3], "-1")?;
    fleet.wait_for_owners("the exclusive pin to be followed", |owners| {
        clusters
            .iter()
            .zip([0, 1, 0, 0])
            .all(|(cluster, shard)| is_on(owners, cluster, shard))
    })?;

    let warnings = || {
        let complaints = replicas.iter().flat_map(|replica| replica.complaints());
        complaints
            .filter(|line| line.contains("pinned to shard -1"))
            .count()
    };
    wait_until("the warning", || Ok(warnings() > 0))?;
    fleet.census()?;
    assert_eq!(warnings(), 1);
    Ok(())
}
