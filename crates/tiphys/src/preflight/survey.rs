//! Goes through what a stock install uses, for what Tiphys lacks or does differently.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use tiphys_argocd::{
    AppProject, Application, Clusters, NotUnderstood, Problem, Projects, Repositories,
    SETTINGS_CONFIG_MAP, SecretObject, Settings, Version,
};
use tiphys_diff::{Differ, Rules, UpdateFilter};
use tiphys_health::Assessor;
use tiphys_object::Manifest;
use tiphys_ownership::placement::Method;

use super::{Finding, Level};
use crate::install::Workload;

/// Only compiling is asked of it here.
const JQ_TIMEOUT: Duration = Duration::from_secs(1);

/// The findings about the controller's own flags and variables.
pub fn workload(workload: &Workload, namespace: &str) -> Vec<Finding> {
    let finding = |level, message| Finding::new(level, workload, message);
    let env = workload.env();
    let mut findings = Vec::new();
    match workload
        .flags(&env)
        .and_then(|flags| flags.check(&env, namespace))
    {
        Ok(disregarded) => findings.extend(
            disregarded
                .into_iter()
                .map(|it| finding(Level::Difference, it)),
        ),
        Err(error) => findings.push(finding(
            Level::Blocker,
            format!("Tiphys would not start: {error:#}"),
        )),
    }
    for source in &workload.container.hidden {
        let message = format!("{source} is not read here: check it against docs/configuration.md");
        findings.push(finding(Level::Unchecked, message));
    }
    match workload.method() {
        None if workload.replicas > 1 => {
            let message = "no sharding method is set, which means legacy to stock and balanced to Tiphys: clusters will move between replicas";
            findings.push(finding(Level::Difference, message.to_owned()));
        }
        None | Some(Method::Balanced) => {}
        Some(method) => {
            let message = format!(
                "the sharding method is {}, so Tiphys would keep stock's shard numbers, and neither balance load nor split a cluster: \
                 at the swap, remove --sharding-method and controller.sharding.algorithm",
                method.name()
            );
            findings.push(finding(Level::Difference, message));
        }
    }
    let chart = workload.chart.as_deref().unwrap_or_default();
    if let Some(version) = chart.strip_prefix("argo-cd-") {
        let message = format!(
            "it comes from version {version} of the argo-cd chart: swap with `--version {version}`, or Helm upgrades Argo CD as well"
        );
        findings.push(finding(Level::Difference, message));
    }
    findings
}

/// The findings about `argocd-cm`, and the settings if they can be read.
pub fn settings(
    data: &BTreeMap<String, String>,
    versions: &BTreeSet<Version>,
) -> (Vec<Finding>, Settings) {
    let object = format!("ConfigMap {SETTINGS_CONFIG_MAP}");
    let mut findings = Vec::new();
    let settings = Settings::parse(data).unwrap_or_else(|error| {
        findings.push(Finding::new(
            Level::Blocker,
            &object,
            format!("`{}`: {}", error.key, error.message),
        ));
        Settings::default()
    });
    if let Err(error) = Differ::new(Arc::new(Rules::new(&settings, JQ_TIMEOUT)), &[]) {
        findings.push(Finding::new(
            Level::Blocker,
            &object,
            format!("every comparison would fail: {error}"),
        ));
    }
    for problem in UpdateFilter::new(&settings, JQ_TIMEOUT).problems() {
        findings.push(Finding::new(Level::Difference, &object, problem));
    }
    for (kinds, error) in Assessor::new(Arc::default(), &settings).compile_overrides() {
        let (level, outcome) = match error {
            Some(error) => (Level::Blocker, format!("does not compile: {error}")),
            None => (
                Level::Difference,
                "would run on Lua 5.2 instead of gopher-lua: `tiphys shadow` shows whether it agrees".into(),
            ),
        };
        findings.push(Finding::new(
            level,
            &object,
            format!("the health script for {kinds} {outcome}"),
        ));
    }
    for version in versions {
        let object = format!("Argo CD {version}");
        let hazards = version.hazards(&settings).into_iter();
        findings.extend(hazards.map(|hazard| Finding::new(Level::Blocker, &object, hazard)));
        findings.extend(
            version
                .novelty()
                .map(|it| Finding::new(Level::Difference, &object, it)),
        );
        let tested = Version::TESTED;
        if *version < tested {
            let message = format!(
                "Tiphys has the verdicts and defaults of {tested}, so the swap is also an upgrade of the controller: read Argo CD's upgrade notes"
            );
            findings.push(Finding::new(Level::Difference, &object, message));
        }
    }
    (findings, settings)
}

pub fn hydrates(workload: &Workload) -> bool {
    let flags = workload.flags(&workload.env());
    flags.is_ok_and(|flags| flags.hydrator.hydrator_enabled)
}

pub fn hydrator(settings: &Settings) -> Option<Finding> {
    let error = tiphys_hydrator::check_template(&settings.hydrator).err()?;
    let (object, message) = (
        format!("ConfigMap {SETTINGS_CONFIG_MAP}"),
        format!("every hydration would fail: {error}"),
    );
    Some(Finding::new(Level::Blocker, object, message))
}

pub fn definitions(
    secrets: &[SecretObject],
    projects: &[AppProject],
    settings: &Settings,
) -> Vec<Finding> {
    let clusters = Clusters::new(secrets, settings.local_cluster_enabled);
    let repositories = Repositories::new(secrets);
    let finding = |level, note: &str, it: Problem| {
        Finding::new(
            level,
            format_args!("{} {}", it.kind, it.name),
            it.message + note,
        )
    };
    let of_secrets = clusters
        .problems()
        .iter()
        .cloned()
        .chain(repositories.problems());
    let of_projects = Projects::new(projects, settings, &clusters, &repositories);
    let strictness = ". Where stock skips such a rule, Tiphys may refuse: correct it";
    let not_understood = of_projects.iter().filter_map(|project| {
        let (object, fields) = (
            format!("AppProject {}", project.name()),
            project.not_understood()?,
        );
        Some(Finding::new(
            Level::Blocker,
            object,
            format!("its Applications would be stopped: {fields}"),
        ))
    });
    (of_secrets.map(|problem| finding(Level::Difference, "", problem)))
        .chain(not_understood)
        .chain(
            of_projects
                .problems()
                .map(|problem| finding(Level::Blocker, strictness, problem)),
        )
        .collect()
}

/// Judges Applications one at a time, since all together may not fit in memory.
pub struct Applications {
    /// Without the system's ignore rules, whose faults are not an Application's.
    rules: Arc<Rules>,

    accepted_fields: Vec<String>,
    hydrates: bool,
}

impl Applications {
    pub fn new(settings: &Settings, hydrates: bool) -> Self {
        Self {
            accepted_fields: settings.accepted_fields.clone(),
            hydrates,
            rules: Arc::new(Rules::new(&Settings::default(), JQ_TIMEOUT)),
        }
    }

    pub fn judge(&self, stored: &Value) -> Option<Finding> {
        let object = format!("Application {}/{}", stored.namespace(), stored.name());
        let blocker = |message: String| Some(Finding::new(Level::Blocker, &object, message));
        let Ok(app) = Application::deserialize(stored) else {
            return blocker(
                "a field has the wrong type, so it would be Unknown: check it against the CRD"
                    .into(),
            );
        };
        if let Some(fields) = NotUnderstood::in_application(&app, &self.accepted_fields) {
            return blocker(format!("it would be stopped: {fields}"));
        }
        if let Err(error) = Differ::new(self.rules.clone(), &app.spec.ignore_differences) {
            return blocker(format!("its comparison would fail: {error}"));
        }
        if let Some(message) = super::syncs::at_the_swap(&app) {
            return Some(Finding::new(Level::Difference, &object, message));
        }
        let message = match self.hydrates {
            true => {
                "Tiphys checks its dry source at every resync, so a commit there that nobody asked to hydrate would be deployed"
            }
            false => {
                "the hydrator is off: Tiphys would sync its hydrated branch, and warn in a condition that nothing writes to it"
            }
        };
        (app.spec.source_hydrator).map(|_| Finding::new(Level::Difference, &object, message))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[track_caller]
    fn check(findings: impl IntoIterator<Item = Finding>, expected: &[(Level, &str)]) {
        let findings = Vec::from_iter(findings);
        let fits = |(it, (level, part)): (&Finding, &(Level, &str))| {
            it.level == *level && it.message.contains(part)
        };
        assert!(
            findings.len() == expected.len() && findings.iter().zip(expected).all(fits),
            "{findings:#?}"
        );
    }

    #[test]
    fn the_workload_is_read_with_the_controllers_own_parser() {
        let survey = |args: &[&str], env: &[(&str, &str)]| {
            let program = ["/usr/local/bin/argocd-application-controller"].iter();
            let mut stock = Workload::default();
            stock.container.args = program.chain(args).map(|it| it.to_string()).collect();
            stock.container.env = env.iter().map(|&(k, v)| (k.into(), v.into())).collect();
            workload(&stock, "argocd")
        };
        check(
            survey(
                &["--status-processors", "$(N)", "--wq-bucket-size=5"],
                &[
                    ("N", "50"),
                    ("REDIS_RETRY_COUNT", "5"),
                    ("ARGOCD_CLUSTER_CACHE_LIST_PAGE_SIZE", "9"),
                ],
            ),
            &[
                (Level::Difference, "--wq-bucket-size"),
                (Level::Difference, "REDIS_RETRY_COUNT"),
            ],
        );
        check(
            survey(&[], &[("ARGOCD_K8S_CLIENT_QPS", "fast")]),
            &[(Level::Difference, "ARGOCD_K8S_CLIENT_QPS")],
        );
        check(
            survey(&["--redis-use-tls", "--redis-client-certificate=a"], &[]),
            &[(Level::Blocker, "--redis-client-key")],
        );
        check(survey(&["--server-side-diff-enabled", "true"], &[]), &[]);
        check(survey(&["--sharding-method=balanced"], &[]), &[]);
        check(
            survey(
                &[],
                &[("ARGOCD_CONTROLLER_SHARDING_ALGORITHM", "round-robin")],
            ),
            &[(Level::Difference, "round-robin, so Tiphys would keep")],
        );
        check(
            survey(&["--no-such-flag"], &[]),
            &[(Level::Blocker, "--no-such-flag")],
        );
        check(survey(&[], &[("ARGOCD_HYDRATOR_ENABLED", "true")]), &[]);
        check(
            survey(&[], &[("ARGOCD_RECONCILIATION_TIMEOUT", "180")]),
            &[(Level::Difference, "ARGOCD_RECONCILIATION_TIMEOUT")],
        );
    }

    #[test]
    fn the_version_of_the_official_chart_is_told() {
        let stock = Workload {
            chart: Some("argo-cd-9.5.21".into()),
            ..Workload::default()
        };
        check(
            workload(&stock, "argocd"),
            &[(Level::Difference, "`--version 9.5.21`")],
        );
    }

    #[test]
    fn settings_that_would_stop_every_comparison_block() {
        let survey = |key: &str, value: &str| {
            settings(
                &[(key.into(), value.into())].into(),
                &[Version::TESTED].into(),
            )
            .0
        };
        check(survey("resource.exclusions", "- kinds: [Pod]"), &[]);
        check(
            survey("resource.exclusions", "kinds: [Pod]"),
            &[(Level::Blocker, "expected a list")],
        );
        check(
            survey(
                "resource.customizations.ignoreDifferences.all",
                "jqPathExpressions: ['.[']",
            ),
            &[
                (Level::Blocker, "every comparison"),
                (Level::Difference, "every update"),
            ],
        );
        check(
            survey("resource.customizations.health.Pod", "return {"),
            &[(Level::Blocker, "does not compile")],
        );
        check(
            survey("resource.customizations.health.Pod", "return {}"),
            &[(Level::Difference, "script for Pod")],
        );
    }

    #[test]
    fn applications_are_checked_for_what_tiphys_cannot_do() {
        let survey = |app: Value| Applications::new(&Settings::default(), false).judge(&app);
        check(
            survey(json!({"spec": {"sources": 1}})),
            &[(Level::Blocker, "wrong type")],
        );
        let bad_jq =
            json!({"spec": {"ignoreDifferences": [{"jqPathExpressions": ["nonesuch(1)"]}]}});
        check(survey(bad_jq), &[(Level::Blocker, "comparison would fail")]);
        check(
            survey(json!({"spec": {"sourceHydrator": {}}})),
            &[(Level::Difference, "hydrator is off")],
        );
        check(
            survey(json!({"spec": {"later": 1}})),
            &[(Level::Blocker, "`spec.later`")],
        );
    }

    #[test]
    fn a_newer_version_does_not_block_but_a_missing_template_function_does() {
        let data = [(
            "sourceHydrator.commitMessageTemplate".into(),
            "{{ now }}".into(),
        )];
        let (findings, settings) = settings(&data.into(), &[Version(3, 5), Version(3, 7)].into());
        check(findings, &[(Level::Difference, "3.7 is newer")]);
        check(hydrator(&settings), &[(Level::Blocker, "`now`")]);
    }
}
