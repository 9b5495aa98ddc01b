//! What an API server serves.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use futures::future::{join_all, try_join};
use serde::Deserialize;
use tiphys_object::{Digest, GroupKind, Gvk, Str};

use crate::connection::Request;
use crate::resource::group_version_path;
use crate::{Connection, Error, Resource, Status};

/// Servers since 1.27 describe everything in one answer. Older ones name only their groups.
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                          application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,\
                          application/json";

/// The kinds that a server served at one moment.
#[derive(Debug)]
pub struct Catalog {
    server_version: String,
    /// The versions of one group stand together, the preferred one first.
    group_versions: Vec<GroupVersion>,
    /// Each kind's versions, in the same order.
    kinds: HashMap<GroupKind, Vec<Served>>,
    api_versions: Vec<String>,
    digest: Digest,
}

#[derive(Debug)]
struct GroupVersion {
    /// With no kind.
    id: Gvk,
    /// While it cannot be discovered: what it served before, if that is known.
    served: Option<Vec<Served>>,
    failure: Option<(Instant, Error)>,
}

#[derive(Clone, Debug)]
struct Served {
    resource: Resource,
    watchable: bool,
}

/// Why a kind has no address.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ResolveError {
    #[error("the server could not find the requested resource")]
    NoGroupVersion,
    /// The group and version are served, but not this kind.
    #[error("the server could not find the requested resource")]
    NoKind,
    /// Nobody knows.
    #[error(transparent)]
    Failed(#[from] Error),
}

impl Catalog {
    /// A group that fails keeps the kinds it had in `previous`: failing is not being gone.
    pub async fn discover(connection: &Connection, previous: Option<&Self>) -> Result<Self, Error> {
        // The version comes alone and first, so that a server that hangs is asked one thing.
        let version = connection.version().await?;
        // Whoever may not ask, or asks through a gateway that does not tell, goes on.
        let checks = connection.fetch(&Request::readiness()).await;
        if let Some(check) = checks.ok().and_then(|checks| unfinished_start(&checks)) {
            return Err(Error::Unreachable {
                request: format!("Get \"{}/readyz\"", connection.server()),
                cause: format!("the API server is still starting: {check} has not passed"),
            });
        }
        let (core, named) =
            try_join(groups(connection, "/api"), groups(connection, "/apis")).await?;
        let found = join_all(
            core.into_iter()
                .chain(named)
                .map(|(id, described)| async move {
                    let served = match described {
                        Some(served) => served,
                        None => resources(connection, &id).await,
                    };
                    (id, served)
                }),
        );
        Ok(Self::new(&version, found.await, previous))
    }

    /// A server with just these kinds, all of which can be watched. For tests and simulators.
    pub fn of(git_version: &str, resources: impl IntoIterator<Item = Resource>) -> Self {
        let mut found = BTreeMap::<_, Vec<_>>::new();
        for resource in resources {
            let id = Gvk {
                kind: Str::default(),
                ..resource.gvk.clone()
            };
            found.entry(id).or_default().push(Served {
                resource,
                watchable: true,
            });
        }
        let found = found.into_iter().map(|(id, served)| (id, Ok(served)));
        Self::new(git_version, found.collect(), None)
    }

    /// The catalog that follows this one when a group version, known or not, fails discovery.
    pub fn with_failure(&self, api_version: &str, error: Error) -> Self {
        let failing = Gvk::new(api_version, "");
        let others = (self.group_versions.iter()).filter(|entry| entry.id != failing);
        let others = others.map(|entry| {
            let described = match &entry.failure {
                Some((_, error)) => Err(error.clone()),
                None => Ok(entry.served.clone().unwrap_or_default()),
            };
            (entry.id.clone(), described)
        });
        let found = others.chain([(failing.clone(), Err(error))]);
        Self::new(&self.server_version, found.collect(), Some(self))
    }

    fn new(git_version: &str, found: Vec<(Gvk, Described)>, previous: Option<&Self>) -> Self {
        let group_versions: Vec<_> = (found.into_iter())
            .map(|(id, served)| match served {
                Ok(served) => GroupVersion {
                    id,
                    served: Some(served),
                    failure: None,
                },
                Err(error) => {
                    let before = previous.and_then(|catalog| catalog.group_version(&id));
                    let since = before
                        .and_then(|before| before.failure.as_ref())
                        .map_or_else(Instant::now, |(since, _)| *since);
                    GroupVersion {
                        id,
                        served: before.and_then(|before| before.served.clone()),
                        failure: Some((since, error)),
                    }
                }
            })
            .collect();

        let mut kinds = HashMap::<_, Vec<_>>::new();
        let mut api_versions = BTreeSet::new();
        for served in group_versions
            .iter()
            .flat_map(|entry| entry.served.iter().flatten())
        {
            let gvk = &served.resource.gvk;
            kinds
                .entry(gvk.group_kind())
                .or_default()
                .push(served.clone());
            if served.watchable {
                api_versions.extend([
                    gvk.api_version(),
                    format!("{}/{}", gvk.api_version(), gvk.kind),
                ]);
            }
        }
        let server_version = numeric_version(git_version);
        Self {
            digest: Digest::of_json(&(&server_version, &api_versions)),
            api_versions: api_versions.into_iter().collect(),
            server_version,
            group_versions,
            kinds,
        }
    }

    /// Without a vendor's suffix: `v1.31.2`.
    pub fn server_version(&self) -> &str {
        &self.server_version
    }

    /// What Helm sees as `.Capabilities.APIVersions`: `apps/v1` and `apps/v1/Deployment`, sorted.
    pub fn api_versions(&self) -> &[String] {
        &self.api_versions
    }

    /// Stands for the server version and the API versions, which is all that a render depends on.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// `None` for a kind that is not served.
    pub fn is_namespaced(&self, kind: &GroupKind) -> Option<bool> {
        Some(self.kinds.get(kind)?.first()?.resource.namespaced)
    }

    pub fn resolve(&self, gvk: &Gvk) -> Result<Resource, ResolveError> {
        let versions = self.kinds.get(&gvk.group_kind()).into_iter().flatten();
        // Two resources may share a kind, as OpenShift's `templates` and `processedtemplates` do.
        if let Some(served) = versions
            .filter(|served| served.resource.gvk == *gvk)
            .min_by_key(|served| !served.watchable)
        {
            return Ok(served.resource.clone());
        }
        Err(match self.group_version(gvk).map(|entry| &entry.failure) {
            None => ResolveError::NoGroupVersion,
            Some(None) => ResolveError::NoKind,
            Some(Some((_, error))) => ResolveError::Failed(error.clone()),
        })
    }

    /// Each kind that can be listed and watched, at its preferred version.
    pub fn watchable(&self) -> impl Iterator<Item = &Resource> {
        let preferred = self
            .kinds
            .values()
            .filter_map(|versions| versions.iter().find(|served| served.watchable));
        preferred.map(|served| &served.resource)
    }

    /// The groups of which some version has never been discovered, so that kinds may be missing.
    pub fn undiscovered(&self) -> impl Iterator<Item = (&Str, Instant, &Error)> {
        let unknown = self
            .group_versions
            .iter()
            .filter(|entry| entry.served.is_none());
        unknown.filter_map(|entry| {
            entry
                .failure
                .as_ref()
                .map(|(since, error)| (&entry.id.group, *since, error))
        })
    }

    /// Whether discovery fails for a kind's group and version, as it does for an aggregated API
    /// with no backend.
    pub fn is_failing(&self, gvk: &Gvk) -> bool {
        (self.group_version(gvk)).is_some_and(|entry| entry.failure.is_some())
    }

    fn group_version(&self, gvk: &Gvk) -> Option<&GroupVersion> {
        self.group_versions
            .iter()
            .find(|entry| entry.id.group == gvk.group && entry.id.version == gvk.version)
    }
}

/// Until these checks pass a server leaves custom kinds out of discovery, and shows no sign of it.
/// Other checks, such as that of etcd, say nothing about discovery.
fn unfinished_start(checks: &[u8]) -> Option<&'static str> {
    let checks = String::from_utf8_lossy(checks);
    [
        "poststarthook/start-apiextensions-controllers",
        "poststarthook/crd-informer-synced",
        "poststarthook/apiservice-registration-controller",
        "poststarthook/apiservice-discovery-controller",
        "poststarthook/kube-apiserver-autoregistration",
        "autoregister-completion",
    ]
    .into_iter()
    .find(|check| checks.contains(&format!("[-]{check} ")))
}

fn numeric_version(git_version: &str) -> String {
    let digits = git_version.trim().trim_start_matches('v');
    let end = digits
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(digits.len());
    format!("v{}", digits[..end].trim_end_matches('.'))
}

type Described = Result<Vec<Served>, Error>;

/// The group versions under `/api` or `/apis`, with their kinds if the answer has them.
async fn groups(
    connection: &Connection,
    path: &str,
) -> Result<Vec<(Gvk, Option<Described>)>, Error> {
    read_groups(
        &connection
            .fetch(&Request::document(path).accept(AGGREGATED))
            .await?,
    )
}

fn read_groups(json: &[u8]) -> Result<Vec<(Gvk, Option<Described>)>, Error> {
    let id = |group: &Str, version: &Str| Gvk {
        group: group.clone(),
        version: version.clone(),
        kind: Str::default(),
    };
    let index: wire::Index = serde_json::from_slice(json)?;
    let mut found = Vec::new();
    match index.kind.as_str() {
        "APIVersions" => found.extend(
            index
                .versions
                .iter()
                .map(|version| (id(&Str::default(), version), None)),
        ),
        "APIGroupList" => {
            for mut group in index.groups {
                group
                    .versions
                    .sort_by_key(|version| version.version != group.preferred_version.version);
                found.extend(
                    group
                        .versions
                        .iter()
                        .map(|version| (id(&group.name, &version.version), None)),
                );
            }
        }
        "APIGroupDiscoveryList" => {
            for group in index.items {
                for version in group.versions {
                    let id = id(&group.metadata.name, &version.version);
                    let described = if version.freshness == "Stale" {
                        Err(Status::from_response(503, b"").into())
                    } else {
                        let resources = version.resources.into_iter();
                        Ok(resources
                            .filter_map(|it| {
                                served(
                                    &id,
                                    it.response_kind?.kind,
                                    it.resource,
                                    it.scope == "Namespaced",
                                    it.verbs,
                                )
                            })
                            .collect())
                    };
                    found.push((id, Some(described)));
                }
            }
        }
        _ => return Err(Error::Malformed("it is not a list of API groups".into())),
    }
    Ok(found)
}

async fn resources(connection: &Connection, id: &Gvk) -> Described {
    let json = connection
        .fetch(&Request::document(group_version_path(id)?))
        .await?;
    let list: wire::ResourceList = serde_json::from_slice(&json)?;
    let resources = list.resources.into_iter().flatten();
    Ok(resources
        .filter_map(|it| served(id, it.kind, it.name, it.namespaced, it.verbs))
        .collect())
}

/// `None` for a subresource.
fn served(
    id: &Gvk,
    kind: Str,
    plural: Str,
    namespaced: bool,
    verbs: Option<Vec<Str>>,
) -> Option<Served> {
    let can = |verb: &str| verbs.iter().flatten().any(|known| known == verb);
    (!kind.is_empty() && !plural.contains('/')).then(|| Served {
        watchable: can("list") && can("watch"),
        resource: Resource {
            gvk: Gvk { kind, ..id.clone() },
            plural,
            namespaced,
        },
    })
}

/// The parts that are read of the three forms of index, and of one group version's resources.
mod wire {
    use super::{Deserialize, Str};

    #[derive(Default, Deserialize)]
    #[serde(default)]
    pub struct Index {
        pub kind: Str,
        pub versions: Vec<Str>,
        pub groups: Vec<Group>,
        pub items: Vec<DescribedGroup>,
    }

    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    pub struct Group {
        pub name: Str,
        pub versions: Vec<Version>,
        pub preferred_version: Version,
    }

    #[derive(Default, Deserialize)]
    #[serde(default)]
    pub struct DescribedGroup {
        pub metadata: Named,
        pub versions: Vec<Version>,
    }

    #[derive(Default, Deserialize)]
    #[serde(default)]
    pub struct Named {
        pub name: Str,
        pub kind: Str,
    }

    #[derive(Default, Deserialize)]
    #[serde(default)]
    pub struct Version {
        pub version: Str,
        pub freshness: Str,
        pub resources: Vec<DescribedResource>,
    }

    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    pub struct DescribedResource {
        pub resource: Str,
        pub response_kind: Option<Named>,
        pub scope: Str,
        pub verbs: Option<Vec<Str>>,
    }

    #[derive(Deserialize)]
    pub struct ResourceList {
        pub resources: Option<Vec<ListedResource>>,
    }

    #[derive(Default, Deserialize)]
    #[serde(default)]
    pub struct ListedResource {
        pub name: Str,
        pub kind: Str,
        pub namespaced: bool,
        pub verbs: Option<Vec<Str>>,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_checks_that_discovery_waits_for_mean_that_a_server_is_starting() {
        let others =
            "[-]etcd failed\n[-]poststarthook/vendor failed\n[+]autoregister-completion ok\n";
        assert_eq!(unfinished_start(others.as_bytes()), None);
        assert_eq!(
            unfinished_start(b"[+]ping ok\n[-]autoregister-completion failed: reason withheld\n"),
            Some("autoregister-completion")
        );
    }

    fn catalog(versions: Value, previous: Option<&Catalog>) -> Catalog {
        let index = json!({"kind": "APIGroupDiscoveryList", "items": [{"metadata": {"name": "a.test"}, "versions": versions}]});
        let groups = read_groups(index.to_string().as_bytes()).unwrap();
        let found = groups
            .into_iter()
            .map(|(id, described)| (id, described.unwrap()));
        Catalog::new("v1.31.2-eks-1", found.collect(), previous)
    }

    fn kind(kind: &str, verbs: &[&str]) -> Value {
        json!({"resource": kind.to_lowercase(), "responseKind": {"kind": kind}, "scope": "Namespaced", "verbs": verbs})
    }

    fn watched(catalog: &Catalog) -> BTreeSet<String> {
        catalog
            .watchable()
            .map(|resource| resource.gvk.to_string())
            .collect()
    }

    #[test]
    fn each_kind_is_watched_at_the_first_version_that_has_it() {
        let all = ["list", "watch"];
        let catalog = catalog(
            json!([
                {"version": "v2", "resources": [kind("New", &all), kind("Review", &["create"])]},
                {"version": "v1", "resources": [kind("New", &all), kind("Old", &all)]},
            ]),
            None,
        );
        assert_eq!(
            Vec::from_iter(watched(&catalog)),
            ["a.test/v1, Kind=Old", "a.test/v2, Kind=New"]
        );
        assert_eq!(
            catalog.api_versions(),
            [
                "a.test/v1",
                "a.test/v1/New",
                "a.test/v1/Old",
                "a.test/v2",
                "a.test/v2/New"
            ]
        );
        assert_eq!(catalog.server_version(), "v1.31.2");
        assert_eq!(
            catalog.resolve(&Gvk::new("a.test/v2", "Old")),
            Err(ResolveError::NoKind)
        );
        assert_eq!(
            catalog.resolve(&Gvk::new("a.test/v3", "Old")),
            Err(ResolveError::NoGroupVersion)
        );
    }

    #[test]
    fn a_failing_group_is_not_an_empty_one() {
        let stale = json!([{"version": "v1", "freshness": "Stale"}]);
        let never_seen = catalog(stale.clone(), None);
        assert_eq!(never_seen.undiscovered().count(), 1);
        assert!(matches!(
            never_seen.resolve(&Gvk::new("a.test/v1", "Thing")),
            Err(ResolveError::Failed(_))
        ));

        let healthy = catalog(
            json!([{"version": "v1", "resources": [kind("Thing", &["list", "watch"])]}]),
            None,
        );
        let failing = catalog(stale, Some(&healthy));
        assert_eq!(
            (watched(&failing), failing.digest()),
            (watched(&healthy), healthy.digest())
        );
    }

    #[test]
    fn an_older_server_names_its_preferred_version() {
        let index = br#"{"kind":"APIGroupList","groups":[{"name":"a","versions":[{"version":"v1"},{"version":"v2"}],"preferredVersion":{"version":"v2"}}]}"#;
        let versions: Vec<_> = read_groups(index)
            .unwrap()
            .iter()
            .map(|(id, _)| id.api_version())
            .collect();
        assert_eq!(versions, ["a/v2", "a/v1"]);
        assert!(read_groups(b"{}").is_err());
    }
}
