//! Where manifests come from, and the options of each tool that renders them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::NameValue;
use crate::wire::open;

open! {
    /// The presence of a tool's options, even empty ones, selects that tool. They are boxed
    /// because an Application holds a dozen sources, counting its history.
    pub struct Source {
        always {
            #[serde(rename = "repoURL")]
            repo_url: String,
        }
        omit_empty {
            path: String,
            target_revision: String,
            /// A version constraint in `target_revision` picks among the tags with this prefix.
            tag_prefix: String,
            chart: String,
            /// The name under which other sources refer to this one's files.
            #[serde(rename = "ref")]
            reference: String,
            name: String,
            helm: Option<Box<Helm>>,
            kustomize: Option<Box<Kustomize>>,
            directory: Option<Box<Directory>>,
            plugin: Option<Box<Plugin>>,
        }
    }

    pub struct Helm {
        omit_empty {
            value_files: Vec<String>,
            parameters: Vec<HelmParameter>,
            release_name: String,
            values: String,
            file_parameters: Vec<HelmFileParameter>,
            version: String,
            pass_credentials: bool,
            ignore_missing_value_files: bool,
            skip_crds: bool,
            values_object: Option<Value>,
            namespace: String,
            kube_version: String,
            api_versions: Vec<String>,
            skip_tests: bool,
            skip_schema_validation: bool,
        }
    }

    pub struct HelmParameter {
        omit_empty {
            name: String,
            value: String,
            force_string: bool,
        }
    }

    pub struct HelmFileParameter {
        omit_empty {
            name: String,
            path: String,
        }
    }

    pub struct Kustomize {
        omit_empty {
            name_prefix: String,
            name_suffix: String,
            images: Vec<String>,
            common_labels: BTreeMap<String, String>,
            version: String,
            common_annotations: BTreeMap<String, String>,
            force_common_labels: bool,
            force_common_annotations: bool,
            namespace: String,
            common_annotations_envsubst: bool,
            replicas: Vec<KustomizeReplica>,
            patches: Vec<KustomizePatch>,
            components: Vec<String>,
            ignore_missing_components: bool,
            label_without_selector: bool,
            kube_version: String,
            api_versions: Vec<String>,
            label_include_templates: bool,
        }
    }

    pub struct KustomizeReplica {
        always {
            name: String,
            count: IntOrString,
        }
    }

    pub struct KustomizePatch {
        omit_empty {
            path: String,
            patch: String,
            target: Option<KustomizeSelector>,
            options: BTreeMap<String, bool>,
        }
    }

    pub struct KustomizeSelector {
        omit_empty {
            group: String,
            version: String,
            kind: String,
            name: String,
            namespace: String,
            annotation_selector: String,
            label_selector: String,
        }
    }

    pub struct Directory {
        omit_empty {
            recurse: bool,
            jsonnet: Jsonnet,
            exclude: String,
            include: String,
            /// Files of any extension are manifests.
            disable_extension_filter: bool,
        }
    }

    pub struct Jsonnet {
        omit_empty {
            ext_vars: Vec<JsonnetVar>,
            tlas: Vec<JsonnetVar>,
            libs: Vec<String>,
        }
    }

    pub struct JsonnetVar {
        always {
            name: String,
            value: String,
        }
        omit_empty {
            code: bool,
        }
    }

    pub struct Plugin {
        omit_empty {
            name: String,
            env: Vec<NameValue>,
            parameters: Vec<PluginParameter>,
        }
    }

    /// An empty value differs from an absent one.
    pub struct PluginParameter {
        always {
            name: String,
        }
        omit_empty {
            string: Option<String>,
            map: Option<BTreeMap<String, String>>,
            array: Option<Vec<String>>,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum IntOrString {
    Int(i32),
    String(String),
}

impl Default for IntOrString {
    fn default() -> Self {
        Self::Int(0)
    }
}

impl Source {
    pub fn is_oci(&self) -> bool {
        self.repo_url.starts_with("oci://")
    }

    pub fn is_git(&self) -> bool {
        !self.is_oci() && self.chart.is_empty()
    }

    pub(super) fn drop_empty_tools(&mut self) {
        self.helm.take_if(|helm| **helm == Helm::default());
        self.directory
            .take_if(|directory| **directory == Directory::default());
        // Stock does not count the switches that only qualify common labels and annotations.
        self.kustomize.take_if(|kustomize| {
            let without_switches = Kustomize {
                force_common_labels: false,
                force_common_annotations: false,
                common_annotations_envsubst: false,
                label_without_selector: false,
                label_include_templates: false,
                ..(**kustomize).clone()
            };
            without_switches == Kustomize::default()
        });
    }
}
