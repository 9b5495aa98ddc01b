//! Which versions of Argo CD its pods show. A replica asks the repo-server instead, which a command
//! on a workstation cannot reach.

use std::collections::BTreeSet;

use serde_json::Value;
use tiphys_argocd::Version;
use tiphys_client::{Connection, Error, Resource};
use tiphys_object::Manifest;

use crate::install::list;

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
}
