use std::collections::BTreeMap;

use tiphys_object::Manifest;
use tiphys_sandbox::*;

use super::{NAME, create_pod, stock};
use crate::support::{self, tiphys, tiphys_command};

const WORKLOAD: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: NAME}
spec:
  selector: {matchLabels: {app: NAME}}
  template:
    metadata: {labels: {app: NAME}}
    spec: {containers: [{name: c, image: i, ports: [{containerPort: 80}], resources: {requests: {cpu: 0.5}}}]}
---
{apiVersion: v1, kind: Secret, metadata: {name: NAME}, stringData: {key: value}}
";

/// Argo CD 2.12 takes a file that begins with a brace for JSON.
fn config_map(name: &str, value: &str) -> String {
    format!("---\n{}", support::config_map(name, value))
}

/// Applications that sync and heal by themselves, so that a false OutOfSync would show as a write.
struct Fleet {
    argo: Argo,
    repo: GitRepo,
    namespace: String,
    server: String,
}

impl Fleet {
    fn create(argo: Argo) -> Result<Self> {
        let (repo, namespace) = (
            GitRepo::new(argo.sandbox())?,
            format!("{}-apps", argo.namespace()),
        );
        let server = argo
            .add_cluster("swapped", argo.hub(), &[&namespace])?
            .server;
        repo.commit([
            ("client/a.yaml", WORKLOAD.replace("NAME", "client")),
            ("server/a.yaml", WORKLOAD.replace("NAME", "server")),
            (
                "chart/Chart.yaml",
                "{apiVersion: v2, name: chart, version: 1.0.0}".to_owned(),
            ),
            (
                "chart/templates/a.yaml",
                config_map("chart", "{{ .Values.a.b }}"),
            ),
            ("manual/a.yaml", WORKLOAD.replace("NAME", "manual")),
        ])?;
        let app = |name| argo.application(name, &repo, name, &server, &namespace);
        app("client").automated().create()?;
        app("server")
            .automated()
            .with(&json!({"spec": {"syncPolicy": {"syncOptions": ["ServerSideApply=true"]}}}))
            .create()?;
        app("chart").automated().with(&json!({"spec": {"source": {"helm": {"valuesObject": {"z": 1, "a": {"b": "<1>"}}}}}})).create()?;
        app("manual").create()?;
        Ok(Self {
            argo,
            repo,
            namespace,
            server,
        })
    }

    /// Has the controller in charge check everything, and returns each status less its time.
    fn statuses(&self) -> Result<BTreeMap<&'static str, Value>> {
        let status = |name| {
            let mut status = self.argo.refresh(name)?["status"].take();
            status.remove_at(&["reconciledAt"]);
            Ok((name, status))
        };
        ["client", "server", "chart", "manual"]
            .into_iter()
            .map(status)
            .collect()
    }

    fn wait_settled(&self) -> Result<()> {
        self.argo.wait_all("the syncs have ended", |app| {
            let status = &app["status"];
            app.name() == "manual"
                || (status["sync"]["status"] == "Synced"
                    && status["operationState"]["phase"] == "Succeeded")
        })
    }

    fn deploy(&self, value: &str) -> Result<()> {
        self.repo.commit([
            ("client/b.yaml", config_map("b", value)),
            ("server/c.yaml", config_map("c", value)),
        ])?;
        self.statuses()?;
        let config_maps = self.argo.api().objects("v1", "ConfigMap", &self.namespace);
        for name in ["b", "c"] {
            config_maps.wait(name, "the commit is deployed", |it| {
                it["data"]["value"] == value
            })?;
        }
        self.wait_settled()
    }

    fn cluster_writes(&self) -> Result<usize> {
        let writes = self.argo.hub().audit().writes()?;
        Ok(writes
            .iter()
            .filter(|it| it.namespace == self.namespace)
            .count())
    }
}

#[test]
fn a_rolling_swap_in_either_direction_changes_nothing() -> Result<()> {
    let fleet = Fleet::create(Argo::on_shared_hub("swap")?)?;
    let argo = &fleet.argo;
    let (stock_pod, pods) = (
        format!("{NAME}-0"),
        argo.api().objects("v1", "Pod", argo.namespace()),
    );
    create_pod(argo, &stock_pod, NAME, "argocd:v3.4.3")?;
    let old = stock(argo)?;
    fleet.wait_settled()?;
    let before = (fleet.statuses()?, fleet.cluster_writes()?);
    let renders = || {
        argo.redis()?
            .command::<Vec<String>>(&["KEYS", "mfst|*"])
            .map(|keys| keys.len())
    };
    let renders_before = renders()?;

    // A StatefulSet replaces its highest pod first, and goes on only once that is ready.
    create_pod(argo, &format!("{NAME}-1"), NAME, "ours:1")?;
    let new = argo.controller(&tiphys()).ordinal(1, 2).start()?;
    assert_eq!((fleet.statuses()?, fleet.cluster_writes()?), before);
    let wrote = |user: &str| {
        Result::<_>::Ok(
            argo.hub()
                .audit()
                .writes()?
                .iter()
                .any(|it| it.user == user && it.resource == "applications"),
        )
    };
    assert!(!wrote(new.user())?);
    old.stop()?;
    pods.delete(&stock_pod)?;
    assert_eq!((fleet.statuses()?, fleet.cluster_writes()?), before);
    assert!(wrote(new.user())?);
    assert_eq!(
        renders()?,
        renders_before,
        "the repo-server's cache keys differ from stock's"
    );

    fleet.deploy("by-tiphys")?;
    let before = (fleet.statuses()?, fleet.cluster_writes()?);
    create_pod(argo, &stock_pod, NAME, "argocd:v3.4.3")?;
    let back = stock(argo)?;
    wait_until("Tiphys has stood aside", || {
        let records = argo
            .leases()
            .list_where("labelSelector=tiphys/lease%3Ddestination")?;
        Ok(records.iter().all(|it| {
            it.annotation("tiphys/record")
                .is_some_and(|it| it.contains(r#""owner":null"#))
        }))
    })?;
    assert_eq!((fleet.statuses()?, fleet.cluster_writes()?), before);
    assert!(wrote(back.user())?);
    Ok(())
}

/// The version table in docs/upgrading.md.
#[test]
#[ignore = "installs older releases of Argo CD"]
fn tiphys_works_beside_older_components() -> Result<()> {
    for (version, has_canary) in [("2.12.3", false), ("3.1.9", false), ("3.3.6", false)] {
        println!("Argo CD {version}");
        let fleet = Fleet::create(Argo::install(
            &Cluster::start(&Sandbox::with_argocd(version)?)?,
            "argocd",
        )?)?;
        let argo = &fleet.argo;
        create_pod(
            argo,
            "repo-server",
            "argocd-repo-server",
            &format!("argocd:v{version}"),
        )?;
        let old = stock(argo)?;
        fleet.wait_settled()?;
        if version.starts_with("2.") {
            let refused = argo.controller(&tiphys()).spawn()?;
            assert!(
                !refused.wait_exit()?.success()
                    && refused.log().contains("tracks objects by label")
            );
            argo.configure(&json!({"application.resourceTrackingMethod": "label"}))?;
        }
        let verdicts = || {
            let verdict = |(_, it): (_, Value)| {
                json!([
                    it["sync"]["status"],
                    it["health"]["status"],
                    it["operationState"]["startedAt"]
                ])
            };
            Result::<_>::Ok((
                Vec::from_iter(fleet.statuses()?.into_iter().map(verdict)),
                fleet.cluster_writes()?,
            ))
        };
        let before = verdicts()?;
        let shadow = argo
            .controller(&tiphys())
            .subcommand("shadow")
            .args(["--once", "--timeout=20s"])
            .spawn()?;
        assert!(shadow.wait_exit()?.success(), "{}", shadow.log());

        let canary = super::canary(argo)?;
        let adopted = tiphys_command(argo)?
            .args(["adopt", &fleet.server, "--hold=0s"])
            .run()?;
        assert_eq!(adopted.code == Some(0), has_canary, "{adopted:?}");
        tiphys_command(argo)?
            .args(["release", &fleet.server])
            .run()?
            .success()?;
        canary.stop()?;

        old.stop()?;
        let new = argo.controller(&tiphys()).start()?;
        assert_eq!(verdicts()?, before);
        fleet.deploy("by-tiphys")?;
        argo.cli(&["app", "sync", "manual"])?.success()?;
        assert!(
            argo.cli(&["app", "get", "client", "--output=tree"])?
                .success()?
                .contains("Deployment/client")
        );
        argo.cli(&["app", "diff", "manual"])?.success()?;
        let before = verdicts()?;
        new.stop()?;
        let _back = stock(argo)?;
        assert_eq!(verdicts()?, before);
    }
    Ok(())
}
