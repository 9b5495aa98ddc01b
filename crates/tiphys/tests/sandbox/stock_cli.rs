//! The stock CLI, through the stock argocd-server, with Tiphys as the only controller.

use tiphys_sandbox::{Argo, GitRepo, Result, Value, ensure, json, wait_until};

use crate::support::{config_map, tiphys};

#[test]
fn the_stock_cli_creates_syncs_and_inspects_an_application() -> Result<()> {
    let argo = Argo::on_shared_hub("cli")?;
    let namespace = format!("{}-shop", argo.namespace());
    let cluster = argo.add_cluster("shop", argo.hub(), &[&namespace])?;
    let repo = GitRepo::new(argo.sandbox())?;
    let first = repo.commit([
        ("web/a.yaml", config_map("a", "1")),
        ("web/b.yaml", config_map("b", "1")),
    ])?;
    let controller = argo.controller(&tiphys()).start()?;
    let cli = |line: &str| argo.cli(&line.split(' ').collect::<Vec<_>>());
    let printed = |line: &str| cli(line)?.success();
    let json = |line: &str| -> Result<Value> { Ok(serde_json::from_str(&printed(line)?)?) };

    // The shared hub has no garbage collector to finish a deletion in the foreground.
    let prune = "--sync-option PrunePropagationPolicy=background";
    let source = format!("--repo {} --path web --revision main", repo.url());
    printed(&format!(
        "app create web {source} --dest-name shop --dest-namespace {namespace} {prune}"
    ))?;
    assert_eq!(
        json("app get web --refresh -o json")?["status"]["sync"]["status"],
        "OutOfSync"
    );
    printed("app sync web --timeout 170")?;
    printed("app wait web --sync --health --operation --timeout 170")?;
    let status = &json("app get web -o json")?["status"];
    assert_eq!(status["sync"]["revision"], first);
    assert_eq!(status["operationState"]["phase"], "Succeeded");
    assert_eq!(printed("app diff web")?, "");
    let resources = printed("app resources web")?;
    let rows: Vec<Vec<&str>> = resources
        .lines()
        .skip(1)
        .map(|row| row.split_whitespace().collect())
        .collect();
    assert_eq!(
        rows,
        [
            ["ConfigMap", &namespace, "a", "No"],
            ["ConfigMap", &namespace, "b", "No"]
        ]
    );

    repo.remove("web/b.yaml")?;
    let second = repo.commit([("web/a.yaml", config_map("a", "2"))])?;
    let diff = cli("app diff web --refresh")?;
    assert_eq!(diff.code, Some(1), "{diff:?}");
    assert!(
        diff.stdout
            .contains("<   value: \"1\"\n---\n>   value: \"2\""),
        "{diff:?}"
    );
    printed("app sync web --prune --timeout 170")?;
    let maps = argo.api().objects("v1", "ConfigMap", &namespace);
    assert_eq!(maps.get("a")?["data"], json!({"value": "2"}));
    assert_eq!(maps.find("b")?, None);
    let history = printed("app history web")?;
    assert!(
        history.contains(&first[..7]) && history.contains(&second[..7]),
        "{history}"
    );

    wait_until("`argocd cluster list` to show the cluster's state", || {
        let clusters = json("cluster list -o json")?;
        let mut clusters = clusters.as_array().into_iter().flatten();
        let info = &clusters
            .find(|each| each["server"] == *cluster.server)
            .unwrap_or_default()["info"];
        let is_complete = info["connectionState"]["status"] == "Successful"
            && info["applicationsCount"] == 1
            && info["cacheInfo"]["resourcesCount"] == 1
            && info["cacheInfo"]["apisCount"].as_u64() > Some(10)
            && info["serverVersion"]
                .as_str()
                .is_some_and(|version| version.contains("1.34"));
        ensure!(is_complete, "it shows {info}");
        Ok(true)
    })?;
    assert_eq!(controller.complaints(), [""; 0]);
    Ok(())
}
