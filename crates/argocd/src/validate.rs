//! Whether an Application's spec is complete and permitted.

use std::sync::Arc;

use crate::{
    Application, ClusterSecret, Clusters, Condition, ConditionType, Project, Projects, Source,
    SourceHydrator, Spec,
};

/// The condition types that [`validate`] decides.
pub const VALIDATION_CONDITIONS: [ConditionType; 2] =
    [ConditionType::InvalidSpecError, ConditionType::UnknownError];

/// Proof that the project permits the spec's sources and destination.
#[derive(Clone, Debug)]
pub struct Valid {
    pub project: Arc<Project>,
    pub cluster: Arc<ClusterSecret>,
}

/// The conditions have stock's texts.
pub fn validate(
    app: &Application,
    projects: &Projects,
    clusters: &Clusters,
    controller_namespace: &str,
) -> Result<Valid, Vec<Condition>> {
    let project = (projects.of(app, controller_namespace)).map_err(|condition| vec![condition])?;
    let mut faults = Vec::new();
    match check_spec(&app.spec, project, clusters, &mut faults) {
        Some(cluster) if faults.is_empty() => Ok(Valid {
            project: project.clone(),
            cluster: cluster.clone(),
        }),
        _ => Err((faults.into_iter())
            .map(|message| Condition::new(ConditionType::InvalidSpecError, message))
            .collect()),
    }
}

/// Stops at what is missing, and goes on past what is merely refused.
fn check_spec<'a>(
    spec: &Spec,
    project: &Project,
    clusters: &'a Clusters,
    faults: &mut Vec<String>,
) -> Option<&'a Arc<ClusterSecret>> {
    let name = project.name();
    let sources = spec.effective_sources();
    let no_source = sources.is_empty().then(Source::default);
    for source in sources.iter().chain(&no_source) {
        let missing = match &spec.source_hydrator {
            Some(hydrator) => missing_from_hydrator(hydrator),
            None => Vec::from_iter(missing_from_source(source, spec.has_multiple_sources())),
        };
        if !missing.is_empty() {
            faults.extend(missing);
            return None;
        }
        let hydrator = spec.source_hydrator.as_ref();
        let url = hydrator.map_or(&source.repo_url, |it| &it.dry_source.repo_url);
        if *url != source.repo_url && !project.permits_source(&source.repo_url) {
            let url = &source.repo_url;
            faults.push(format!(
                "sync source repo {url} is not permitted in project '{name}'"
            ));
        }
        if !project.permits_source(url) {
            faults.push(format!(
                "application repo {url} is not permitted in project '{name}'"
            ));
        }
    }
    let resolved = clusters.resolve(&spec.destination);
    let cluster = resolved
        .map_err(|error| faults.push(error.to_string()))
        .ok()?;
    let namespace = &spec.destination.namespace;
    if !project.permits_destination(cluster, namespace) {
        let is_by_name = !spec.destination.name.is_empty();
        let server = if is_by_name {
            &cluster.name
        } else {
            &cluster.server
        };
        faults.push(format!(
            "application destination server '{server}' and namespace '{namespace}' do not match any of the allowed destinations in project '{name}'"
        ));
    }
    Some(cluster)
}

fn missing_from_source(source: &Source, is_one_of_many: bool) -> Option<String> {
    let has_content = !source.path.is_empty()
        || !source.chart.is_empty()
        || (is_one_of_many && !source.reference.is_empty());
    if source.repo_url.is_empty() || !has_content {
        return Some(match is_one_of_many {
            true => format!(
                "spec.source.repoURL and either source.path, source.chart, or source.ref are required for source {}",
                describe(source)
            ),
            false => {
                "spec.source.repoURL and either spec.source.path or spec.source.chart are required"
                    .to_owned()
            }
        });
    }
    (!source.chart.is_empty() && source.target_revision.is_empty()).then(|| {
        "spec.source.targetRevision is required if the manifest source is a helm chart".to_owned()
    })
}

/// As Go prints the struct, but without the tools' options, which may hold secret values.
fn describe(source: &Source) -> String {
    let tool = |is_set: bool| if is_set { "{...}" } else { "nil" };
    let fields = [
        &source.repo_url,
        &source.path,
        &source.target_revision,
        tool(source.helm.is_some()),
        tool(source.kustomize.is_some()),
        tool(source.directory.is_some()),
        tool(source.plugin.is_some()),
        &source.chart,
        &source.reference,
        &source.name,
    ];
    format!("{{{}}}", fields.join(" "))
}

fn missing_from_hydrator(hydrator: &SourceHydrator) -> Vec<String> {
    let staging = hydrator.hydrate_to.as_ref();
    let checks = [
        (
            hydrator.dry_source.repo_url.is_empty(),
            "spec.sourceHydrator.drySource.repoURL is required",
        ),
        (
            hydrator.sync_source.target_branch.is_empty(),
            "spec.sourceHydrator.syncSource.targetBranch is required",
        ),
        (
            staging.is_some_and(|it| it.target_branch.is_empty()),
            "when spec.sourceHydrator.hydrateTo is set, spec.sourceHydrator.hydrateTo.targetBranch is required",
        ),
    ];
    let missing = checks.into_iter().filter(|(is_missing, _)| *is_missing);
    missing.map(|(_, message)| message.to_owned()).collect()
}
