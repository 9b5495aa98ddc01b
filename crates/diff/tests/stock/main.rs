//! Generated objects on a real API server, with stock's controller and kubectl as the oracles.
//!
//! The test writes the live objects itself and stock only compares them, which costs a fraction of a
//! sync. `TIPHYS_DIFF_SEEDS=100..140` runs other seeds than CI's.

mod generate;
mod scenario;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tiphys_argocd::{IgnoreDifferences, Settings};
use tiphys_diff::{Diff, Differ, Diffing, FIELD_MANAGER, Rules, Schema};
use tiphys_object::Manifest;
use tiphys_sandbox::{
    Api, Argo, Context, GitRepo, IN_CLUSTER, Implementation, Output, Result, Value, ensure, json,
    wait_for,
};

use scenario::{NAMESPACE, Scenario, Style};

const DRY_RUN: &str = "&dryRun=All";

#[derive(Default)]
struct Tally {
    unmodified: usize,
    modified: usize,
    patches: usize,
    excused: usize,
    /// Applications whose whole comparison stock gave up on.
    refused: Vec<String>,
    disagreements: Vec<String>,
}

#[test]
fn generated_objects_are_compared_like_stock_and_patched_like_kubectl() -> Result<()> {
    let argo = Argo::start()?;
    let scenarios = stage(&argo, seeds()?)?;
    let _stock = argo.controller(&Implementation::Stock).start()?;
    let mut tally = Tally::default();
    for scenario in &scenarios {
        compare_diffs(&argo, scenario, &mut tally).with_context(|| scenario.name.clone())?;
        if scenario.style == Style::Legacy {
            compare_patches(&argo, scenario, &mut tally)?;
        }
    }
    let Tally {
        unmodified,
        modified,
        patches,
        excused,
        refused,
        disagreements,
    } = tally;
    eprintln!(
        "{unmodified} unmodified, {modified} modified, {patches} applied, {excused} excused; stock refused {refused:#?}"
    );
    ensure!(
        disagreements.is_empty(),
        "{} disagreements:\n{}",
        disagreements.len(),
        disagreements.join("\n")
    );
    let compared = modified + unmodified;
    ensure!(
        modified.min(unmodified) > compared / 5 && refused.len() <= scenarios.len() / 4,
        "the run proves too little"
    );
    Ok(())
}

fn seeds() -> Result<Range<u64>> {
    let text = std::env::var("TIPHYS_DIFF_SEEDS").unwrap_or_else(|_| "0..2".into());
    let (from, to) = text
        .split_once("..")
        .context("TIPHYS_DIFF_SEEDS must be FROM..TO")?;
    Ok(from.parse()?..to.parse()?)
}

fn stage(argo: &Argo, seeds: Range<u64>) -> Result<Vec<Scenario>> {
    let api = argo.api();
    api.apply_yaml(include_str!("crds.yaml"))?;
    api.create_namespace(NAMESPACE)?;
    api.create_namespace("limits")?;
    let templates = generate::templates()?;
    let repo = GitRepo::new(argo.sandbox())?;
    let mut scenarios = Vec::new();
    for seed in seeds {
        for style in [
            Style::Legacy,
            Style::LegacyIgnoring,
            Style::Structured,
            Style::StructuredIgnoring,
        ] {
            scenarios.push(Scenario::stage(api, style, seed, &templates)?);
        }
        // A dry run is dear to stock, and one that the server refuses fails the Application.
        let few: Vec<_> = templates
            .iter()
            .skip(seed as usize % 5)
            .step_by(5)
            .cloned()
            .collect();
        let mut scenario = Scenario::stage(api, Style::ServerSide, seed, &few)?;
        scenario.targets.retain(|target| {
            scenario::apply_server_side(api, target, FIELD_MANAGER, DRY_RUN).is_ok()
        });
        scenarios.push(scenario);
    }
    for scenario in &scenarios {
        repo.write(
            format!("{}/all.json", scenario.name),
            list_of(&scenario.targets),
        )?;
        let application =
            argo.application(&scenario.name, &repo, &scenario.name, IN_CLUSTER, NAMESPACE);
        application.with(&scenario.application()).create()?;
    }
    repo.commit_all()?;
    Ok(scenarios)
}

fn list_of(objects: &[Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()
}

/// Gives our diff the very pairs that stock stored in Redis beside its results.
fn compare_diffs(argo: &Argo, scenario: &Scenario, tally: &mut Tally) -> Result<()> {
    let application = argo
        .applications()
        .wait(&scenario.name, "compared", |application| {
            application["status"]["reconciledAt"].is_string()
        })?;
    if application["status"]["sync"]["status"] == "Unknown" {
        let message = application["status"]["conditions"][0].str_at(&["message"]);
        tally
            .refused
            .push(format!("{}: {message:.300}", scenario.name));
        return Ok(());
    }
    let rules = Rules::new(&Settings::default(), Duration::from_secs(60));
    let ignored: Vec<IgnoreDifferences> = serde_json::from_value(scenario.ignore_differences())?;
    let differ = Differ::new(Arc::new(rules), &ignored)?;
    let stored = argo
        .redis()?
        .managed_resources(&scenario.name)?
        .context("nothing in Redis")?;
    for entry in stored.as_array().context("not a list")? {
        let state = |key: &str| entry.str_at(&[key]).parse::<Value>();
        let [target, live] = [state("targetState")?, state("liveState")?];
        let context = format!(
            "{} {}/{}",
            scenario.name,
            entry.kind(),
            entry.str_at(&["name"])
        );
        let ours = our_diff(argo.api(), &differ, scenario, &target, &live)
            .with_context(|| context.clone())?;
        let modified = entry["modified"] == true;
        *(if modified {
            &mut tally.modified
        } else {
            &mut tally.unmodified
        }) += 1;

        let mut found = Vec::new();
        differences(
            "modified",
            &modified.into(),
            &ours.is_modified().into(),
            &mut found,
        );
        // Stock sorts Endpoints by a hash of Go's rendering, and we by their JSON.
        if entry.kind() != "Endpoints" {
            differences(
                "live",
                &state("normalizedLiveState")?,
                ours.normalized_live(),
                &mut found,
            );
            let [stock, ours] =
                [state("predictedLiveState")?, ours.predicted_live().clone()].map(tidy);
            differences("predicted", &stock, &ours, &mut found);
        }
        tally.note(&context, &found, &target, &live);
    }
    Ok(())
}

fn our_diff(
    api: &Api,
    differ: &Differ,
    scenario: &Scenario,
    target: &Value,
    live: &Value,
) -> Result<Diff> {
    let [some_target, some_live] =
        [target, live].map(|side| (!side.is_null()).then(|| side.clone()));
    if live.is_kind("", "Secret") {
        // Redis holds them masked, and masking twice changes nothing.
        return Ok(differ.masked(some_target, some_live)?.diff);
    }
    let mut schema = None;
    if !target.is_null() && differ.needs_schema(target, live, scenario.mode()) {
        let path = format!("/openapi/v3/apis/{}", target.str_at(&["apiVersion"]));
        schema = Some(wait_for("the schema", || {
            Ok(Schema::from_openapi(
                api.get(&path)?.body.as_bytes(),
                &target.gvk(),
            )?)
        })?);
    }
    Ok(
        match differ.diff(some_target, some_live, scenario.mode(), schema.as_ref())? {
            Diffing::Done(diff) => diff,
            Diffing::DryRun(dry_run) => {
                let reply =
                    scenario::apply_server_side(api, dry_run.request(), FIELD_MANAGER, DRY_RUN)?;
                dry_run.finish(reply)?
            }
        },
    )
}

/// Our patch and kubectl's must leave the same object, or both be refused.
fn compare_patches(argo: &Argo, scenario: &Scenario, tally: &mut Tally) -> Result<()> {
    let (mut accepted, mut refused, mut results) = (Vec::new(), Vec::new(), Vec::new());
    for target in &scenario.targets {
        let live = scenario::get(argo.api(), target)?;
        match scenario::apply_client_side(argo.api(), target, &live, DRY_RUN) {
            Ok(result) => {
                accepted.push(target.clone());
                results.push((live, result));
            }
            Err(_) => refused.push(target.clone()),
        }
    }
    let spared = kubectl_dry_run(argo, &refused, "name")?.stdout;
    ensure!(spared.is_empty(), "only our patch was refused for {spared}");

    let output = kubectl_dry_run(argo, &accepted, "json")?;
    let applied: Value = output.success()?.parse()?;
    ensure!(applied.list_at(&["items"]).len() == accepted.len());
    for ((target, (live, ours)), theirs) in accepted
        .iter()
        .zip(results)
        .zip(applied.list_at(&["items"]))
    {
        tally.patches += 1;
        let mut found = Vec::new();
        let [theirs, ours] = [theirs.clone(), ours].map(without_volatile);
        differences("applied", &theirs, &ours, &mut found);
        tally.note(
            &format!("{} {}", scenario.name, target.key()),
            &found,
            target,
            &live,
        );
    }
    Ok(())
}

fn kubectl_dry_run(argo: &Argo, targets: &[Value], format: &str) -> Result<Output> {
    let file = argo.sandbox().new_folder("targets")?.join("all.json");
    std::fs::write(&file, list_of(targets))?;
    let file = file.to_str().context("an odd path")?;
    let flags = [
        "--dry-run=server",
        "--validate=false",
        "--field-manager",
        FIELD_MANAGER,
    ];
    argo.hub().kubectl(
        &[
            &["apply", "--output", format, "--filename", file],
            &flags[..],
        ]
        .concat(),
    )
}

impl Tally {
    fn note(&mut self, context: &str, found: &[String], target: &Value, live: &Value) {
        if found.is_empty() {
            return;
        }
        let report = format!(
            "{context}\n  {}\n  target: {target}\n  live: {live}",
            found.join("\n  ")
        );
        // The oracles mix up the changes to ports that differ only in their protocol. That never
        // excuses an OutOfSync of ours alone.
        let about_ports = |line: &String| {
            line.contains(".ports") || line.starts_with("modified: the oracle has true")
        };
        if (has_twin_ports(target) || has_twin_ports(live)) && found.iter().all(about_ports) {
            self.excused += 1;
        } else {
            self.disagreements.push(report);
        }
    }
}

fn differences(path: &str, oracle: &Value, ours: &Value, found: &mut Vec<String>) {
    match (oracle, ours) {
        _ if oracle == ours => {}
        (Value::Object(a), Value::Object(b)) => {
            for key in a.keys().chain(b.keys().filter(|key| !a.contains_key(*key))) {
                let absent = Value::from("(absent)");
                let [a, b] = [a, b].map(|map| map.get(key).unwrap_or(&absent));
                differences(&format!("{path}.{key}"), a, b, found);
            }
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            for (i, (a, b)) in a.iter().zip(b).enumerate() {
                differences(&format!("{path}[{i}]"), a, b, found);
            }
        }
        _ => found.push(format!("{path}: the oracle has {oracle}, we have {ours}")),
    }
}

/// Stock's prediction of a list item that is missing from the live object still holds the nulls and
/// directives of its patch.
fn tidy(value: Value) -> Value {
    match value {
        Value::Object(map) => {
            let kept = map
                .into_iter()
                .filter(|(key, value)| !key.starts_with('$') && !value.is_null());
            kept.map(|(key, value)| (key, tidy(value))).collect()
        }
        Value::Array(items) => items
            .into_iter()
            .filter(|item| item["$patch"].is_null())
            .map(tidy)
            .collect(),
        scalar => scalar,
    }
}

fn has_twin_ports(value: &Value) -> bool {
    match value {
        Value::Object(map) => map.values().any(has_twin_ports),
        Value::Array(items) => {
            let is_dns = |item: &&Value| item["port"] == 53 || item["containerPort"] == 53;
            items.iter().filter(is_dns).count() > 1 || items.iter().any(has_twin_ports)
        }
        _ => false,
    }
}

fn without_volatile(mut object: Value) -> Value {
    object.remove_at(&["metadata", "managedFields"]);
    object.remove_at(&["metadata", "resourceVersion"]);
    object
}
