//! A hub that is slow, overloaded, or refuses the Leases.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use tiphys_sandbox::fleet::{Fleet, Replicas, Workload};
use tiphys_sandbox::*;

use super::assert_no_overlap;
use crate::support::tiphys;

fn deploy(fleet: &Fleet, value: &str) -> Result<()> {
    let (argo, revision, began) = (fleet.argo(), fleet.commit(value)?, Instant::now());
    (fleet.applications().iter()).try_for_each(|name| argo.request_refresh(name))?;
    argo.wait_all("Synced to the new commit", |application| {
        Argo::is_synced(application) && application["status"]["sync"]["revision"] == *revision
    })?;
    eprintln!("{value}: deployed in {:.0?}", began.elapsed());
    Ok(())
}

#[test]
fn a_slow_or_overloaded_hub_deploys_slowly_and_evicts_nobody() -> Result<()> {
    let argo = Argo::on_shared_hub("slow-hub")?;
    let (fleet, gateway) = (Fleet::automated(&argo, &[1; 2])?, Gateway::to(argo.hub())?);
    let template = argo.controller(&tiphys()).through(&gateway);
    let replicas = Replicas::start(template, Workload::StatefulSet, 2)?;
    argo.wait_all("Synced", Argo::is_synced)?;
    let before = fleet.wait_for_balance(&replicas, 1)?;

    gateway.set(Trouble::SlowWrites(Duration::from_millis(4_500)));
    deploy(&fleet, "slow")?;
    gateway.set(Trouble::Throttled(80));
    deploy(&fleet, "throttled")?;
    gateway.set(Trouble::None);

    let history = fleet.history(Timestamp::UNIX_EPOCH)?;
    assert_eq!((history.evictions(), history.unknowns()), (vec![], vec![]));
    assert_eq!(fleet.census()?, before);
    assert_no_overlap(&fleet)
}

/// A neighbour's requests wait on a webhook that never answers, and so fill the priority level that
/// all ServiceAccounts share.
#[test]
fn the_flow_schema_keeps_renewals_going_under_priority_and_fairness() -> Result<()> {
    let flags = [
        "--enable-priority-and-fairness=true",
        "--max-requests-inflight=4",
        "--max-mutating-requests-inflight=2",
    ];
    let options = ClusterOptions {
        flags: flags.map(String::from).into(),
        ..ClusterOptions::default()
    };
    let hub = Cluster::start_with(&Sandbox::new()?, &options)?;
    let (argo, webhook) = (Argo::install(&hub, "argocd")?, hub.link()?);
    webhook.stall();
    hub.api().create_namespace("noisy")?;
    hub.api()
        .apply_yaml(&NEIGHBOUR.replace("URL", &webhook.url()))?;
    hub.api()
        .apply_yaml(include_str!("../../../../../deploy/flow-schema.yaml"))?;
    let token = hub.service_account_token("argocd", "argocd-application-controller")?;
    let replica = argo.controller(&tiphys()).token(&token).start()?;

    let neighbour = hub
        .api()
        .with_token(&hub.service_account_token("noisy", "neighbour")?);
    let noise = |_| {
        let neighbour = neighbour.clone();
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "namespace": "noisy"}});
        Background::repeat(Duration::from_millis(100), move || {
            drop(neighbour.create(&map))
        })
    };
    let _noise: Vec<_> = (0..16).map(noise).collect();
    let has_lapsed = || replica.log().contains("could not renew its Lease in time");
    let start = Timestamp::now();
    let result = wait_until("six renewals", || {
        let renewals = hub.audit().events(|it| {
            it.resource == "leases"
                && it.user.ends_with("-controller")
                && it.succeeded()
                && it.received > start
        })?;
        Ok(renewals.len() >= 6)
    })
    .and_then(|()| {
        ensure!(!has_lapsed(), "the Lease lapsed in spite of the FlowSchema");
        let schemas = hub
            .api()
            .objects("flowcontrol.apiserver.k8s.io/v1", "FlowSchema", "");
        schemas.delete("tiphys-leases")?;
        wait_until("the Lease to lapse without the FlowSchema", || {
            Ok(has_lapsed())
        })
    });
    webhook.cut();
    result
}

const NEIGHBOUR: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: service-accounts}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: 'system:serviceaccounts'}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: silent}
webhooks:
  - name: silent.sandbox.test
    clientConfig: {url: 'URL'}
    rules: [{apiGroups: [''], apiVersions: [v1], resources: [configmaps], operations: [CREATE]}]
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: noisy}}
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 30
";
