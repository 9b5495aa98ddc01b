//! The order in which an Application is taken down, where stock is too racy to compare with.

use tiphys_sandbox::kubelet::{self, Exit};
use tiphys_sandbox::*;

use crate::support::{config_map, tiphys, workload};

#[test]
fn delete_hooks_are_waited_for_on_both_sides_of_the_cascade() -> Result<()> {
    const NAME: &str = "farewell";
    let options = ClusterOptions {
        audit_reads: true,
        ..ClusterOptions::default()
    };
    let argo = Argo::install(&Cluster::start_with(&Sandbox::new()?, &options)?, "argocd")?;
    argo.api().create_namespace(NAME)?;
    let before = workload("Job", "before", "hook", "PreDelete");
    let mut after = workload("Job", "after", "hook", "PostDelete");
    after["metadata"]["annotations"]["argocd.argoproj.io/hook-delete-policy"] =
        "HookSucceeded".into();
    let repo = GitRepo::new(argo.sandbox())?;
    repo.commit([
        ("a.yaml", config_map("a", "1")),
        ("before.json", before.to_string()),
        ("after.json", after.to_string()),
    ])?;
    let controller = argo.controller(&tiphys()).start()?;
    // No garbage collector runs here, so a foreground delete would never end.
    let finalizers = ["resources-finalizer.argocd.argoproj.io/background"];
    argo.application(NAME, &repo, ".", IN_CLUSTER, NAME)
        .with(&json!({"metadata": {"finalizers": finalizers}}))
        .create()?;
    argo.refresh(NAME)?;
    argo.sync(NAME, &json!({}))?;

    let audit = argo.hub().audit();
    let by_tiphys = |it: &AuditEvent| it.namespace == NAME && it.user != "admin";
    let writes = || -> Result<Vec<String>> {
        let writes = audit.events(|it| by_tiphys(it) && it.is_write())?;
        let described = writes.iter().map(|it| format!("{} {}", it.verb, it.name));
        Ok(described.collect())
    };
    let earlier = writes()?.len();
    let jobs = argo.api().objects("batch/v1", "Job", NAME);
    // Each look at a running hook reads it, so after three reads it has been judged at least once.
    let finish = |hook: &str, writes_so_far: &[&str]| -> Result<()> {
        jobs.wait(hook, "created", |_| true)?;
        let is_read = |it: &AuditEvent| by_tiphys(it) && it.verb == "get" && it.name == hook;
        let mut touches = 0;
        wait_until(&format!("{hook} to be looked at again"), || {
            touches += 1;
            let labels = json!({"touches": touches.to_string()});
            jobs.patch(hook, &json!({"metadata": {"labels": labels}}))?;
            let reads = audit.events(|it| is_read(it) && it.succeeded())?;
            Ok(reads.len() >= 3)
        })?;
        // Objects of one wave are deleted at once, in any order.
        let mut writes = writes()?.split_off(earlier);
        writes.sort();
        assert_eq!(writes, writes_so_far);
        let application = argo.applications().get(NAME)?;
        assert_eq!(application["status"]["conditions"], Value::Null);
        kubelet::finish_job(argo.api(), &jobs.get(hook)?, Exit::Succeeded)
    };

    argo.applications().delete(NAME)?;
    finish("before", &["create before"])?;
    let cascade = ["create after", "create before", "delete a", "delete before"];
    finish("after", &cascade)?;
    assert_eq!(writes()?[earlier + 3], "create after");
    argo.applications().wait_gone(NAME)?;
    assert_eq!(jobs.find("after")?, None);
    let events = argo.api().objects("v1", "Event", argo.namespace());
    assert_eq!(
        events.list_where("fieldSelector=type=Warning")?,
        [] as [Value; 0]
    );

    let log = controller.log();
    let lines = log.lines().filter_map(|it| it.parse::<Value>().ok());
    let lines = Vec::from_iter(lines.filter(|it| it["uid"].is_string()));
    for (name, cause) in [("/a", "cascade"), ("/after", "hook-cleanup")] {
        let is_of_it = |it: &&Value| it["object"].as_str().is_some_and(|it| it.ends_with(name));
        let said = lines.iter().filter(is_of_it);
        let said = Vec::from_iter(said.map(|it| json!([it["msg"], it["cause"]])));
        let expected = [json!(["Deleting", cause]), json!(["Deleted", cause])];
        assert!(said.ends_with(&expected), "{lines:#?}");
    }
    wait_until("the Events", || {
        let deleted = json!(events.list_where("fieldSelector=reason=ResourcesDeleted")?);
        let has = |words| deleted.to_string().contains(words);
        Ok(has("farewell/a (cascade)") && has("farewell/after (hook-cleanup)"))
    })
}
