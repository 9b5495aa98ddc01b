//! `docs/adopting.md`, followed with the very commands that it gives.

use tiphys_sandbox::*;

use super::site::Site;
use super::{NAME, ROOT, create_pod, grant, stock};
use crate::support::tiphys_command;

const CHECKLIST: &str = include_str!("../../../../../docs/adopting.md");

impl Site {
    /// Runs a command that must stand in the checklist, with its placeholders filled in.
    fn follow(&self, command: &str) -> Result<String> {
        let words = |text: &str| {
            Vec::from_iter(text.replace('\\', "").split_whitespace().map(String::from)).join(" ")
        };
        ensure!(
            words(CHECKLIST).contains(command),
            "the checklist does not say `{command}`"
        );
        let filled = command
            .replace("REGISTRY", "registry.test")
            .replace("staging", "east");
        let mut words = filled.split(' ').map(|word| match word {
            "deploy/chart" => format!("{ROOT}/{word}"),
            word => word.to_owned(),
        });
        let launch = match words.next().unwrap_or_default().as_str() {
            "tiphys" => tiphys_command(&self.argo)?,
            program => self
                .argo
                .sandbox()
                .launch(program)?
                .env("KUBECONFIG", self.argo.kubeconfig()),
        };
        launch.args(words).run()?.success()
    }

    /// Runs the pods of the one workload that the release has now.
    fn run_release(&self) -> Result<Vec<Controller>> {
        let mut found = Vec::new();
        for kind in ["Deployment", "StatefulSet"] {
            let workloads = self.argo.api().objects("apps/v1", kind, "argocd");
            for mut workload in
                workloads.list_where("labelSelector=app.kubernetes.io/instance%3Dtiphys")?
            {
                workload["kind"] = kind.into();
                found.push(workload);
            }
        }
        let [workload] = &found[..] else {
            bail!("the release has {} workloads", found.len());
        };
        let count = workload["spec"]["replicas"].as_u64().context("no count")?;
        self.run_pods(workload, count as usize)
    }

    fn scale_stock(&self, replicas: u32) -> Result<Option<Controller>> {
        let labels = json!({"app.kubernetes.io/name": NAME});
        let container = json!({"name": NAME, "image": "argocd:v3.4.3", "args": [format!("/usr/local/bin/{NAME}")]});
        self.argo.api().apply(&json!({
            "apiVersion": "apps/v1", "kind": "StatefulSet",
            "metadata": {"name": NAME, "namespace": "argocd", "labels": labels},
            "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": {
                "metadata": {"labels": labels}, "spec": {"serviceAccountName": NAME, "containers": [container]},
            }},
        }))?;
        let pod = format!("{NAME}-0");
        if replicas == 0 {
            self.argo
                .api()
                .objects("v1", "Pod", "argocd")
                .delete(&pod)?;
            return Ok(None);
        }
        create_pod(&self.argo, &pod, NAME, "argocd:v3.4.3")?;
        stock(&self.argo).map(Some)
    }

    /// Deploys a commit, and says for each of the two Applications whether Tiphys did it.
    fn served_by_tiphys(&self, label: &str) -> Result<[bool; 2]> {
        self.deploy(label)?;
        let writes = self.argo.hub().audit().writes()?;
        Ok(["east", "west"].map(|name| {
            let mut answers = writes
                .iter()
                .rev()
                .filter(|it| it.name == name && it.succeeded());
            let last = answers.find(|it| it.refresh == Some(Refresh::Answered));
            last.is_some_and(|it| it.user.starts_with("system:serviceaccount:argocd:tiphys"))
        }))
    }
}

fn stop(pods: Vec<Controller>) -> Result<()> {
    for pod in pods {
        assert_eq!(pod.complaints(), [""; 0]);
        pod.stop()?;
    }
    Ok(())
}

#[test]
fn the_checklist_leads_from_stock_to_tiphys_and_back() -> Result<()> {
    let site = Site::new()?;
    // `adopt` waits out stock's jitter.
    site.argo
        .configure(&json!({"timeout.reconciliation.jitter": "0s"}))?;
    let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    grant(&site.argo, NAME, "ClusterRole", &everything)?;
    create_pod(
        &site.argo,
        "repo-server",
        "argocd-repo-server",
        "argocd:v3.4.3",
    )?;
    let old = site.scale_stock(1)?.context("no stock")?;
    site.argo.wait_all("synced", Argo::is_synced)?;

    site.follow("tiphys preflight -n argocd")?;

    site.follow(
        "helm install tiphys deploy/chart -n argocd --set image.repository=REGISTRY/tiphys",
    )?;
    // There is no kubelet to forward a port.
    assert!(CHECKLIST.contains("port-forward deployment/tiphys-shadow"));
    let deployments = site.argo.api().objects("apps/v1", "Deployment", "argocd");
    deployments.get("tiphys-shadow")?;
    let shadow = site.run_release()?;
    wait_until("the shadow to agree", || {
        Ok(shadow[0].get("/report")?.body.contains("2 agree"))
    })?;
    stop(shadow)?;

    site.follow("helm upgrade tiphys deploy/chart -n argocd --reuse-values --set mode=canary")?;
    let canary = site.run_release()?;
    site.follow("tiphys adopt staging -n argocd")?;
    assert!(site.follow("tiphys status -n argocd")?.contains("east"));
    assert_eq!(site.served_by_tiphys("canary")?, [true, false]);
    site.follow("tiphys release staging -n argocd")?;
    assert_eq!(site.served_by_tiphys("released")?, [false, false]);
    stop(canary)?;

    site.follow("helm upgrade tiphys deploy/chart -n argocd --reuse-values --set mode=sole")?;
    let sole = site.run_release()?;
    old.stop()?;
    site.scale_stock(0)?;
    assert_eq!(site.served_by_tiphys("swapped")?, [true, true]);

    // The commands judge the workload that is at work, not the one that was scaled away.
    assert_eq!(
        tiphys_command(&site.argo)?.arg("doctor").run()?.success()?,
        ""
    );

    let _back = site.scale_stock(1)?;
    site.follow("helm uninstall tiphys -n argocd")?;
    sole.iter().for_each(|pod| pod.kill());
    site.follow("kubectl -n argocd delete lease -l tiphys/lease")?;
    assert_eq!(site.argo.leases().list()?, [] as [Value; 0]);
    assert_eq!(site.served_by_tiphys("rolled-back")?, [false, false]);
    Ok(())
}
