//! Which versions of Argo CD Tiphys may run beside.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use serde_json::Value;
use tiphys_client::{Connection, Error, Resource};
use tiphys_object::Manifest;

use crate::install::list;

/// A minor version. Patches do not matter here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(u32, u32);

const OLDEST: Version = Version(2, 12);
/// The version whose behaviour Tiphys has.
pub const CURRENT: Version = Version(3, 4);
/// Here the defaults for tracking changed, and repositories left `argocd-cm`.
pub const V3: Version = Version(3, 0);

impl FromStr for Version {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut numbers = text
            .trim_start_matches('v')
            .split(['.', '-', '+'])
            .map(str::parse);
        match (numbers.next(), numbers.next()) {
            (Some(Ok(major)), Some(Ok(minor))) => Ok(Self(major, minor)),
            _ => Err("expected a version such as 3.4.3"),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// The versions of the API server's and the repo-server's pods. There are two during an upgrade.
pub async fn running(hub: &Connection, namespace: &str) -> Result<BTreeSet<Version>, Error> {
    let pods = Resource::pods().within(namespace);
    let pods = pods.labels("app.kubernetes.io/name in (argocd-server,argocd-repo-server)");
    Ok(list(hub, pods, |pod| of_pod(&pod))
        .await?
        .into_iter()
        .collect())
}

/// An image under another name has a tag of its builder's choosing, which is not believed.
fn of_pod(pod: &Value) -> Option<Version> {
    let tagged = pod
        .list_at(&["spec", "containers"])
        .iter()
        .find_map(|container| {
            let image = container.str_at(&["image"]).split('@').next()?;
            image
                .rsplit('/')
                .next()?
                .strip_prefix("argocd:")?
                .parse()
                .ok()
        });
    let labelled = || pod.label("app.kubernetes.io/version")?.parse().ok();
    tagged
        .or_else(labelled)
        .filter(|Version(major, _)| (2..10).contains(major))
}

impl Version {
    /// Why Tiphys must not run beside this version with this `argocd-cm`, each with the way out.
    pub fn hazards(self, settings: &BTreeMap<String, String>) -> Vec<String> {
        let is_set = |key: &str| {
            settings
                .get(key)
                .is_some_and(|value| !value.trim().is_empty())
        };
        let mut hazards = Vec::new();
        if self < OLDEST {
            hazards.push(format!("Argo CD {self} is older than {OLDEST}, the oldest that Tiphys works with: upgrade it first"));
        }
        if self > CURRENT {
            hazards.push(format!(
                "Argo CD {self} is newer than {CURRENT}, and Tiphys would not enforce the rules that it adds, such as \
                 sourceIntegrity: keep the stock controller, or accept that with --argocd-version={CURRENT}"
            ));
        }
        if self < V3 && !is_set("application.resourceTrackingMethod") {
            hazards.push(format!(
                "Argo CD {self} tracks objects by label unless told otherwise, and Tiphys by annotation, so it would \
                 find every Application out of sync: set application.resourceTrackingMethod to label in argocd-cm"
            ));
        }
        for key in [
            "repositories",
            "repository.credentials",
            "helm.repositories",
        ] {
            if self < V3 && is_set(key) {
                hazards.push(format!("Argo CD {self} reads `{key}` from argocd-cm, and Tiphys does not: move its entries to Secrets"));
            }
        }
        hazards
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_version_comes_from_the_image_or_else_the_label() {
        let check = |image: &str, label: &str, expected| {
            let pod = json!({
                "metadata": {"labels": {"app.kubernetes.io/version": label}},
                "spec": {"containers": [{"image": "mesh:9.9"}, {"image": image}]},
            });
            assert_eq!(of_pod(&pod), expected, "{image}");
        };
        check(
            "registry.test:5000/argoproj/argocd:v2.12.3",
            "v3.4.3",
            Some(Version(2, 12)),
        );
        check("argocd:v3.4.0-rc1@sha256:ab", "", Some(Version(3, 4)));
        check("argocd@sha256:ab", "v3.1.9", Some(Version(3, 1)));
        check("our-repo-server:5.2.0", "", None);
        check("argocd:2026.1", "", None);
    }

    #[test]
    fn a_version_is_refused_where_its_defaults_or_rules_differ() {
        let check = |version: &str, keys: &[&str], expected: &[&str]| {
            let settings = keys
                .iter()
                .map(|key| (key.to_string(), "label".to_owned()))
                .collect();
            let hazards = version.parse::<Version>().unwrap().hazards(&settings);
            assert_eq!(hazards.len(), expected.len(), "{hazards:?}");
            assert!(
                hazards
                    .iter()
                    .zip(expected)
                    .all(|(it, part)| it.contains(part)),
                "{hazards:?}"
            );
        };
        let tracking = "application.resourceTrackingMethod";
        check("3.4.3", &[], &[]);
        check("3.0.0", &["repositories"], &[]);
        check("2.12.3", &[tracking], &[]);
        check(
            "2.14.0",
            &["repositories"],
            &["tracks objects by label", "`repositories`"],
        );
        check("2.9.0", &[tracking], &["older than 2.12"]);
        check("3.10.0", &[], &["newer than 3.4"]);
    }
}
