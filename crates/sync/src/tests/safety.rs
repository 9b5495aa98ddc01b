//! What a sync must not change, and what neither a prune nor a cascade may delete.

use serde_json::{Value, json};
use tiphys_argocd::names::{annotation, finalizer};
use tiphys_argocd::{Condition, ConditionType};
use tiphys_object::{GroupKind, Manifest};

use super::automation::{drifted, policy, starts};
use super::waves::{hook, in_wave};
use super::world::*;
use crate::DeletionAction;

/// Something to create and something to prune.
fn busy() -> World {
    World::new([plain("ConfigMap/new")]).holding([plain("ConfigMap/old")])
}

#[track_caller]
fn check_unchanged(world: World, sync: Value, verdict: &str) {
    let world = world.sync(with(json!({"prune": true}), sync));
    assert_eq!(
        (world.changes(), world.verdict().as_str()),
        (vec![], verdict)
    );
}

fn prune(world: World) -> Vec<String> {
    world.sync(json!({"prune": true})).labels()
}

fn cascade(mut world: World) -> Vec<String> {
    world.ask_for_deletion(&[finalizer::RESOURCES]);
    world.finish_deletion();
    world.labels()
}

/// Each of `spared` survives, while an ordinary object beside it goes.
#[track_caller]
fn check_spared(ways: &[fn(World) -> Vec<String>], spared: &[Value]) {
    for (way, object) in ways
        .iter()
        .flat_map(|way| spared.iter().map(move |o| (way, o)))
    {
        let world = World::new([]).holding([object.clone(), plain("Secret/ordinary")]);
        assert_eq!(
            way(world),
            [format!("{}/{}", object.kind(), object.name())],
            "{object}"
        );
    }
}

fn options(options: &str) -> Value {
    object("ConfigMap/a", &[("sync-options", options)])
}

fn approve(world: &mut World, unix: i64) {
    let at = tiphys_argocd::Time::from_unix(unix);
    world.edit_app(json!({"metadata": {"annotations": {annotation::DELETION_APPROVED: at}}}));
}

#[test]
fn a_failed_comparison_changes_nothing() {
    for kind in [
        ConditionType::ComparisonError,
        ConditionType::InvalidSpecError,
    ] {
        let mut world = busy();
        world.conditions = vec![Condition::new(kind, "no render")];
        check_unchanged(world, json!({}), &format!("Error: {kind}: no render"));
    }
}

#[test]
fn a_closed_window_changes_nothing() {
    let mut world = busy();
    let window =
        json!({"kind": "deny", "schedule": "* * * * *", "duration": "1h", "applications": ["*"]});
    world.edit_project(json!({"syncWindows": [window]}));
    check_unchanged(
        world,
        json!({}),
        "Running: Sync operation blocked by sync window",
    );
}

#[test]
fn an_operation_with_a_forbidden_source_of_its_own_changes_nothing() {
    let mut world = busy();
    world.edit_project(json!({"sourceRepos": ["https://git.example/shop"]}));
    let source = json!({"source": {"repoURL": "https://git.example/other"}});
    let refusal =
        "application repo https://git.example/other is not permitted in project 'default'";
    check_unchanged(
        world,
        source,
        &format!("Error: InvalidSpecError: {refusal}"),
    );
}

#[test]
fn impersonation_without_an_account_changes_nothing() {
    let mut world = busy();
    world.settings.impersonation = true;
    let verdict = "Error: no matching \
        service account found for destination server https://cluster.example and namespace web";
    check_unchanged(world, json!({}), verdict);
}

#[test]
fn an_invalid_task_changes_nothing() {
    let forbidding = |rules: Value, extra: &[Value]| {
        let mut world = busy();
        world.edit_project(rules);
        world.git.extend_from_slice(extra);
        world
    };
    let check_invalid = |world: World, sync| {
        let world = world.sync(sync);
        let verdict = world.verdict();
        assert!(world.changes().is_empty());
        assert!(verdict.starts_with("Failed: one or more synchronization tasks are not valid: "));
        assert!(verdict.contains("is not permitted in project"), "{verdict}");
    };
    let no_cluster_kinds = json!({"clusterResourceWhitelist": []});
    let no_widgets = json!({"namespaceResourceBlacklist": [{"group": "*", "kind": "Widget"}]});
    let only_web = json!({"destinations": [{"server": "*", "namespace": "web"}]});
    let elsewhere = with(
        plain("ConfigMap/x"),
        json!({"metadata": {"namespace": "kube-system"}}),
    );
    for world in [
        forbidding(no_cluster_kinds.clone(), &[plain("ClusterRole/admin")]),
        forbidding(only_web, &[elsewhere]),
        forbidding(
            no_widgets,
            &["Widget/w", "CustomResourceDefinition/widgets"].map(plain),
        ),
    ] {
        check_invalid(world, json!({}));
    }
    let create_namespace = json!({"syncOptions": ["CreateNamespace=true"]});
    check_invalid(forbidding(no_cluster_kinds, &[]), create_namespace);
}

#[test]
fn an_object_of_unknown_scope_is_not_applied_past_the_project() {
    let mut world = World::new([plain("Widget/w")]);
    world.edit_project(json!({"clusterResourceWhitelist": []}));
    let world = world.sync(json!({"syncOptions": ["SkipDryRunOnMissingResource=true"]}));
    assert!(world.cluster.is_empty() && world.verdict().starts_with("Failed"));
}

#[test]
fn a_failed_dry_run_changes_nothing() {
    let mut world = busy();
    world.git.push(in_wave("ConfigMap/malformed", "5"));
    check_unchanged(
        world,
        json!({}),
        "Failed: one or more objects failed to apply (dry run)",
    );
}

#[test]
fn a_shared_resource_changes_nothing_when_so_asked() {
    let mut world = busy();
    world.conditions = vec![Condition::new(
        ConditionType::SharedResourceWarning,
        "a is shared",
    )];
    let sync = json!({"syncOptions": ["FailOnSharedResource=true"]});
    check_unchanged(world, sync, "Failed: Shared resource found: a is shared");
}

#[test]
fn what_is_not_tracked_to_this_application_and_installation_is_spared() {
    let spared = [
        with(
            plain("ConfigMap/a"),
            json!({"metadata": {"annotations": null}}),
        ),
        with(plain("ConfigMap/a"), moved()),
        object("ConfigMap/a", &[("installation-id", "another")]),
        plain("CustomResourceDefinition/widgets"),
    ];
    check_spared(&[prune, cascade], &spared);
}

#[test]
fn what_has_an_owner_is_spared() {
    let owners = json!({"metadata": {"ownerReferences": [{"kind": "Service", "name": "s"}]}});
    check_spared(&[prune, cascade], &[with(plain("ConfigMap/a"), owners)]);
}

#[test]
fn what_the_project_forbids_is_spared() {
    for way in [prune, cascade] {
        let mut world = World::new([]).holding([plain("ConfigMap/a")]);
        world.edit_project(json!({"namespaceResourceWhitelist": []}));
        assert_eq!(way(world), ["ConfigMap/a"]);
    }
}

#[test]
fn what_has_moved_to_another_application_is_spared_despite_the_cache() {
    for way in [prune, cascade] {
        let mut world = World::new([]).holding([plain("ConfigMap/a")]);
        world.stale_cache = Some(world.cluster.clone());
        world.edit("ConfigMap/a", moved());
        assert_eq!(way(world), ["ConfigMap/a"]);
    }
}

#[test]
fn what_moves_between_the_read_and_the_delete_is_spared() {
    for way in [prune, cascade] {
        let mut world = World::new([]).holding([plain("ConfigMap/a")]);
        world.before_delete = Some(|world| world.edit("ConfigMap/a", moved()));
        assert_eq!(way(world.clone()), ["ConfigMap/a"]);
        world.before_delete = Some(|world| world.edit("ConfigMap/a", json!({"data": {}})));
        assert!(
            way(world).is_empty(),
            "a harmless change only delays the delete"
        );
    }
}

#[test]
fn a_hook_does_not_displace_the_resource_of_another_application() {
    let world =
        World::new([hook("ConfigMap/a", "Sync")]).holding([with(plain("ConfigMap/a"), moved())]);
    let world = world.sync(json!({}));
    assert!(world.changes().is_empty());
    assert!(
        world
            .verdict()
            .ends_with("belongs to application other. Rename the hook")
    );
}

#[test]
fn a_hook_displaces_an_untracked_object_only_if_that_is_a_hook() {
    let untracked = |object| {
        with(
            object,
            json!({"metadata": {"annotations": {annotation::TRACKING_ID: null}}}),
        )
    };
    let displace = |live| {
        World::new([hook("Secret/a", "Sync")])
            .holding([untracked(live)])
            .sync(json!({}))
    };
    let world = displace(plain("Secret/a"));
    assert!(world.changes().is_empty() && world.verdict().ends_with("Rename the hook"));
    assert_eq!(
        displace(hook("Secret/a", "Sync")).changes()[0],
        "delete Secret/a"
    );
}

#[test]
fn nothing_is_pruned_while_the_render_lacks_an_api() {
    let mut world = busy();
    world.undiscovered_api = Some("example.com".into());
    let world = world.sync(json!({"prune": true}));
    assert_eq!(world.changes(), ["create ConfigMap/new"]);
    assert!(world.results()[0].contains("PruneSkipped Succeeded: ignored (the API example.com"));
}

#[test]
fn nothing_is_pruned_unless_asked() {
    let world = busy().sync(json!({}));
    assert_eq!(world.changes(), ["create ConfigMap/new"]);
    assert_eq!(
        world.results()[0],
        "ConfigMap/old PruneSkipped Succeeded: ignored (requires pruning)"
    );
}

#[test]
fn a_dry_run_changes_nothing() {
    let mut world = busy().holding([object("Job/h", &[("hook", "Sync")])]);
    world.git.push(object(
        "Job/h",
        &[("hook", "Sync"), ("hook-delete-policy", "HookSucceeded")],
    ));
    let sync = json!({"dryRun": true, "syncOptions": ["CreateNamespace=true"]});
    check_unchanged(
        world,
        sync,
        "Succeeded: successfully synced (no more tasks)",
    );
}

#[test]
fn nothing_outside_a_selection_is_pruned() {
    let sync = json!({"prune": true, "resources": [{"kind": "ConfigMap", "name": "new"}]});
    assert_eq!(busy().sync(sync).changes(), ["create ConfigMap/new"]);
}

#[test]
fn nothing_is_pruned_after_a_failed_wave() {
    let world = World::new([in_wave("Deployment/bad", "-1")]).holding([plain("ConfigMap/old")]);
    assert_eq!(prune(world), ["ConfigMap/old", "Deployment/bad"]);
}

#[test]
fn nothing_is_applied_after_a_failed_prune() {
    let world = World::new([plain("ConfigMap/new")]).holding([plain("ConfigMap/protected")]);
    assert_eq!(prune(world), ["ConfigMap/protected"]);
}

#[test]
fn a_prune_spares_what_opts_out() {
    check_spared(&[prune], &[options("Prune=false")]);
    let sync = json!({"prune": true, "syncOptions": ["Prune=false"]});
    assert_eq!(busy().sync(sync).changes(), ["create ConfigMap/new"]);
}

#[test]
fn a_prune_spares_hooks_and_skipped_objects() {
    check_spared(
        &[prune],
        &[hook("Job/h", "Sync"), hook("ConfigMap/a", "Skip")],
    );
}

#[test]
fn a_prune_waits_for_an_approval_from_after_its_start() {
    let mut world = World::new([]).holding([plain("ConfigMap/a")]);
    world.stale_cache = Some(world.cluster.clone());
    world.edit("ConfigMap/a", options("Prune=confirm"));
    approve(&mut world, START - 1);
    assert_eq!(
        world.clone().sync(json!({})).state().phase.as_str(),
        "Succeeded"
    );
    let mut world = world.sync(json!({"prune": true}));
    assert_eq!(
        world.verdict(),
        "Running: waiting for pruning confirmation of /ConfigMap/a"
    );
    approve(&mut world, START);
    world.finish();
    assert!(world.cluster.is_empty());
}

#[test]
fn a_prune_spares_an_object_with_a_copied_tracking_id() {
    let copy = object(
        "ConfigMap/copy",
        &[("tracking-id", "shop:/ConfigMap:web/original")],
    );
    check_spared(&[prune], &[copy]);
}

#[test]
fn a_prune_spares_the_managed_namespace() {
    let mut world = World::new([]).holding(["Namespace/web", "Namespace/other"].map(plain));
    world.edit_app(json!({"spec": {"syncPolicy": {"managedNamespaceMetadata": {}}}}));
    assert_eq!(prune(world), ["Namespace/web"]);
}

#[test]
fn a_prune_spares_a_desired_object_seen_under_a_second_group() {
    let uid = json!({"metadata": {"uid": "same"}});
    let mut alias = with(
        plain("Deployment/web"),
        json!({"apiVersion": "extensions/v1"}),
    );
    tiphys_argocd::Tracking::default().stamp(&mut alias, "shop", "web");
    let live = [plain("Deployment/web"), alias].map(|object| with(object, uid.clone()));
    let world = World::new([plain("Deployment/web")]).holding(live);
    assert_eq!(
        world.sync(json!({"prune": true})).changes(),
        ["update Deployment/web"]
    );
}

#[test]
fn a_prune_spares_a_desired_object_whose_scope_was_unknown() {
    let guessed = with(
        plain("ClusterRole/r"),
        json!({"metadata": {"namespace": "web"}}),
    );
    let world = World::new([guessed]).holding([plain("ClusterRole/r")]);
    assert_eq!(
        world.sync(json!({"prune": true})).changes(),
        ["update ClusterRole/r"]
    );
}

#[test]
fn an_unknown_status_starts_no_automated_sync() {
    assert!(!starts(&mut drifted(
        json!({"status": {"sync": {"status": "Unknown"}}})
    )));
}

#[test]
fn an_automated_sync_does_not_empty_an_application_unless_allowed() {
    let mut world = drifted(policy(json!({"prune": true})));
    world.app.status.resources[0].requires_pruning = true;
    world.git.clear();
    assert!(!starts(&mut world));
    let refusal =
        format!("Skipping sync attempt to [{REVISION}]: auto-sync will wipe out all resources");
    assert_eq!(world.app.status.conditions[0].message, refusal);
    world.edit_app(policy(json!({"allowEmpty": true})));
    assert!(starts(&mut world));
}

#[test]
fn there_is_no_cascade_without_its_finalizer_or_during_an_operation() {
    let mut world = busy();
    world.ask_for_deletion(&["example/theirs"]);
    world.finish_deletion();
    assert_eq!(world.labels(), ["ConfigMap/old"]);
    world.request(json!({}));
    assert_eq!(cascade(world), ["ConfigMap/old"]);
}

#[test]
fn there_is_no_cascade_until_the_pre_delete_hooks_pass() {
    for name in ["Job/stuck", "Job/bad"] {
        let mut world = World::new([hook(name, "PreDelete")]).holding([plain("ConfigMap/a")]);
        world.ask_for_deletion(&[finalizer::RESOURCES, finalizer::PRE_DELETE]);
        world.finish_deletion();
        assert!(world.live("ConfigMap/a").is_some(), "{name}");
    }
}

#[test]
fn the_whole_cascade_waits_for_an_approval_from_after_its_start() {
    for option in ["Delete=confirm", "Prune=confirm"] {
        let mut world = World::new([]).holding([options(option), in_wave("ConfigMap/b", "1")]);
        approve(&mut world, START - 1);
        assert_eq!(cascade(world.clone()).len(), 2);
        approve(&mut world, START);
        assert!(cascade(world).is_empty());
    }
}

#[test]
fn an_unlisted_kind_keeps_the_finalizer() {
    let mut world = World::new([]).holding(["ConfigMap/a", "Secret/s"].map(plain));
    world.unlisted = vec![GroupKind::new("", "Secret")];
    world.ask_for_deletion(&[finalizer::RESOURCES]);
    world.finish_deletion();
    assert_eq!(world.log, ["delete ConfigMap/a"]);
}

#[test]
fn an_api_group_with_no_backend_holds_no_application_that_does_not_use_it() {
    let mut world = World::new([plain("ConfigMap/a")]).sync(json!({}));
    world.unlisted = vec![GroupKind::new("external.metrics.k8s.io", "")];
    world.ask_for_deletion(&[finalizer::RESOURCES]);
    world.finish_deletion();
    assert!(world.cluster.is_empty() && world.app.metadata.finalizers.is_empty());
}

#[test]
fn an_unlisted_kind_that_the_application_uses_holds_the_whole_cascade() {
    let mut world = World::new(["Namespace/web", "Secret/s"].map(plain)).sync(json!({}));
    world.unlisted = vec![GroupKind::new("", "Secret")];
    assert_eq!(cascade(world).len(), 2);
}

#[test]
fn a_cascade_spares_a_kind_that_was_excluded_after_the_last_sync() {
    let mut world = World::new(["ConfigMap/a", "Secret/s"].map(plain)).sync(json!({}));
    world.excluded = vec![GroupKind::new("", "Secret")];
    assert_eq!(cascade(world), ["Secret/s"]);
}

#[test]
fn a_delete_hook_of_unknown_scope_must_be_permitted_under_both() {
    let mut world = World::new([hook("Widget/w", "PreDelete")]);
    world.edit_project(json!({"clusterResourceWhitelist": []}));
    world.ask_for_deletion(&[finalizer::PRE_DELETE]);
    let Ok(Some(DeletionAction::Fail(why))) = world.try_delete() else {
        panic!("the hook was admitted");
    };
    assert!(
        why.ends_with("is not permitted in project default"),
        "{why}"
    );
}

#[test]
fn a_cascade_spares_a_definition_even_if_tracked() {
    let mut crd = plain("CustomResourceDefinition/widgets");
    tiphys_argocd::Tracking::default().stamp(&mut crd, "shop", "web");
    check_spared(&[cascade], &[crd]);
}

#[test]
fn a_cascade_spares_the_application_itself() {
    let itself = with(
        plain("Application/shop"),
        json!({"metadata": {"uid": "u1"}}),
    );
    check_spared(&[cascade], &[itself]);
}

#[test]
fn a_cascade_spares_what_opts_out() {
    let kept = object("ConfigMap/a", &[("helm.sh/resource-policy", "keep")]);
    check_spared(&[cascade], &[options("Delete=false"), kept]);
    let mut world = busy();
    world.edit_app(json!({"spec": {"syncPolicy": {"syncOptions": ["Delete=false"]}}}));
    assert_eq!(cascade(world), ["ConfigMap/old"]);
}

#[test]
fn each_opt_out_protects_from_one_kind_of_deletion_only() {
    assert!(prune(World::new([]).holding([options("Delete=false")])).is_empty());
    assert!(cascade(World::new([]).holding([options("Prune=false")])).is_empty());
}
