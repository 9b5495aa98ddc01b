//! The settings that are passed on to the repo-server.

use std::collections::BTreeMap;

use super::{Data, SettingsError};
use crate::directives::comma_list;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tools {
    pub helm_enabled: bool,
    pub kustomize_enabled: bool,
    /// `jsonnet.enable`, which governs all plain directories.
    pub directory_enabled: bool,
    pub helm_values_file_schemes: Vec<String>,
    pub kustomize_build_options: String,
    /// By the name that a source gives as its Kustomize `version`.
    pub kustomize_versions: BTreeMap<String, KustomizeVersion>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KustomizeVersion {
    pub path: String,
    pub build_options: String,
}

impl Tools {
    /// Whether a Kustomization may run Helm or a plugin, which are told of the cluster's APIs.
    pub fn kustomize_may_run_programs(&self) -> bool {
        let versions = self.kustomize_versions.values();
        let mut options =
            (versions.map(|it| &it.build_options)).chain([&self.kustomize_build_options]);
        options.any(|it| it.contains("--enable"))
    }

    pub(super) fn parse(data: Data) -> Result<Self, SettingsError> {
        let mut kustomize_versions = BTreeMap::new();
        let paths = data.under("kustomize.path.");
        for (key, name, path) in paths.chain(data.under("kustomize.version.")) {
            let version = KustomizeVersion {
                path: path.to_owned(),
                build_options: (data.text(&format!("kustomize.buildOptions.{name}"))).to_owned(),
            };
            if kustomize_versions
                .insert(name.to_owned(), version)
                .is_some()
            {
                let message = format!("`kustomize.path.{name}` sets the same version; remove one");
                return Err(SettingsError::new(key, message));
            }
        }
        let is_enabled = |key| matches!(data.text(key), "" | "true");
        let schemes = data.get("helm.valuesFileSchemes").unwrap_or("https,http");
        Ok(Self {
            helm_enabled: is_enabled("helm.enable"),
            kustomize_enabled: is_enabled("kustomize.enable"),
            directory_enabled: is_enabled("jsonnet.enable"),
            helm_values_file_schemes: comma_list(schemes).map(str::to_owned).collect(),
            kustomize_build_options: data.text("kustomize.buildOptions").to_owned(),
            kustomize_versions,
        })
    }
}
