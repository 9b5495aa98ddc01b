//! A source on the wire. The repo-server keys its manifest cache by what arrives here, so every
//! field is sent as stored, and an empty tool stays present.

use std::collections::BTreeMap;

use prost::Message;
use tiphys_argocd as argocd;

/// Every message that is one list of strings.
#[derive(Clone, PartialEq, Message)]
pub struct Strings {
    #[prost(string, repeated, tag = "1")]
    pub items: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Source {
    #[prost(string, tag = "1")]
    pub repo_url: String,
    #[prost(string, tag = "2")]
    pub path: String,
    #[prost(string, tag = "4")]
    pub target_revision: String,
    #[prost(message, optional, tag = "7")]
    pub helm: Option<Helm>,
    #[prost(message, optional, tag = "8")]
    pub kustomize: Option<Kustomize>,
    #[prost(message, optional, tag = "10")]
    pub directory: Option<Directory>,
    #[prost(message, optional, tag = "11")]
    pub plugin: Option<Plugin>,
    #[prost(string, tag = "12")]
    pub chart: String,
    #[prost(string, tag = "13")]
    pub reference: String,
    #[prost(string, tag = "14")]
    pub name: String,
    #[prost(string, tag = "15")]
    pub tag_prefix: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Helm {
    #[prost(string, repeated, tag = "1")]
    pub value_files: Vec<String>,
    #[prost(message, repeated, tag = "2")]
    pub parameters: Vec<Pair>,
    #[prost(string, tag = "3")]
    pub release_name: String,
    #[prost(string, tag = "4")]
    pub values: String,
    #[prost(message, repeated, tag = "5")]
    pub file_parameters: Vec<Pair>,
    #[prost(string, tag = "6")]
    pub version: String,
    #[prost(bool, tag = "7")]
    pub pass_credentials: bool,
    #[prost(bool, tag = "8")]
    pub ignore_missing_value_files: bool,
    #[prost(bool, tag = "9")]
    pub skip_crds: bool,
    #[prost(message, optional, tag = "10")]
    pub values_object: Option<RawJson>,
    #[prost(string, tag = "11")]
    pub namespace: String,
    #[prost(string, tag = "12")]
    pub kube_version: String,
    #[prost(string, repeated, tag = "13")]
    pub api_versions: Vec<String>,
    #[prost(bool, tag = "14")]
    pub skip_tests: bool,
    #[prost(bool, tag = "15")]
    pub skip_schema_validation: bool,
}

/// Every message that is a name, a value and perhaps a switch: Helm parameters (`forceString`)
/// and file parameters, Jsonnet variables (`code`) and plugin variables.
#[derive(Clone, PartialEq, Message)]
pub struct Pair {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub value: String,
    #[prost(bool, tag = "3")]
    pub flag: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct RawJson {
    #[prost(string, tag = "1")]
    pub json: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Kustomize {
    #[prost(string, tag = "1")]
    pub name_prefix: String,
    #[prost(string, tag = "2")]
    pub name_suffix: String,
    #[prost(string, repeated, tag = "3")]
    pub images: Vec<String>,
    #[prost(btree_map = "string, string", tag = "4")]
    pub common_labels: BTreeMap<String, String>,
    #[prost(string, tag = "5")]
    pub version: String,
    #[prost(btree_map = "string, string", tag = "6")]
    pub common_annotations: BTreeMap<String, String>,
    #[prost(bool, tag = "7")]
    pub force_common_labels: bool,
    #[prost(bool, tag = "8")]
    pub force_common_annotations: bool,
    #[prost(string, tag = "9")]
    pub namespace: String,
    #[prost(bool, tag = "10")]
    pub common_annotations_envsubst: bool,
    #[prost(message, repeated, tag = "11")]
    pub replicas: Vec<Replica>,
    #[prost(message, repeated, tag = "12")]
    pub patches: Vec<Patch>,
    #[prost(string, repeated, tag = "13")]
    pub components: Vec<String>,
    #[prost(bool, tag = "14")]
    pub label_without_selector: bool,
    #[prost(string, tag = "15")]
    pub kube_version: String,
    #[prost(string, repeated, tag = "16")]
    pub api_versions: Vec<String>,
    #[prost(bool, tag = "17")]
    pub ignore_missing_components: bool,
    #[prost(bool, tag = "18")]
    pub label_include_templates: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Replica {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub count: Option<IntOrString>,
}

#[derive(Clone, PartialEq, Message)]
pub struct IntOrString {
    #[prost(bool, tag = "1")]
    pub is_string: bool,
    #[prost(int32, tag = "2")]
    pub int: i32,
    #[prost(string, tag = "3")]
    pub string: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Patch {
    #[prost(string, tag = "1")]
    pub path: String,
    #[prost(string, tag = "2")]
    pub patch: String,
    #[prost(message, optional, tag = "3")]
    pub target: Option<Selector>,
    #[prost(btree_map = "string, bool", tag = "4")]
    pub options: BTreeMap<String, bool>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Selector {
    #[prost(message, optional, tag = "1")]
    pub id: Option<ResourceId>,
    #[prost(string, tag = "2")]
    pub annotation_selector: String,
    #[prost(string, tag = "3")]
    pub label_selector: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct ResourceId {
    #[prost(message, optional, tag = "1")]
    pub gvk: Option<Gvk>,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub namespace: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Gvk {
    #[prost(string, tag = "1")]
    pub group: String,
    #[prost(string, tag = "2")]
    pub version: String,
    #[prost(string, tag = "3")]
    pub kind: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Directory {
    #[prost(bool, tag = "1")]
    pub recurse: bool,
    #[prost(message, optional, tag = "2")]
    pub jsonnet: Option<Jsonnet>,
    #[prost(string, tag = "3")]
    pub exclude: String,
    #[prost(string, tag = "4")]
    pub include: String,
    #[prost(bool, tag = "5")]
    pub disable_extension_filter: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Jsonnet {
    #[prost(message, repeated, tag = "1")]
    pub ext_vars: Vec<Pair>,
    #[prost(message, repeated, tag = "2")]
    pub tlas: Vec<Pair>,
    #[prost(string, repeated, tag = "3")]
    pub libs: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Plugin {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub env: Vec<Pair>,
    #[prost(message, repeated, tag = "3")]
    pub parameters: Vec<PluginParameter>,
}

#[derive(Clone, PartialEq, Message)]
pub struct PluginParameter {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "3")]
    pub map: Option<StringMap>,
    #[prost(message, optional, tag = "4")]
    pub array: Option<Strings>,
    #[prost(string, optional, tag = "5")]
    pub string: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct StringMap {
    #[prost(btree_map = "string, string", tag = "1")]
    pub entries: BTreeMap<String, String>,
}

impl From<argocd::Source> for Source {
    fn from(source: argocd::Source) -> Self {
        Self {
            repo_url: source.repo_url,
            path: source.path,
            target_revision: source.target_revision,
            helm: source.helm.map(|tool| (*tool).into()),
            kustomize: source.kustomize.map(|tool| (*tool).into()),
            directory: source.directory.map(|tool| (*tool).into()),
            plugin: source.plugin.map(|tool| (*tool).into()),
            chart: source.chart,
            reference: source.reference,
            name: source.name,
            tag_prefix: source.tag_prefix,
        }
    }
}

impl From<argocd::Helm> for Helm {
    fn from(helm: argocd::Helm) -> Self {
        Self {
            value_files: helm.value_files,
            parameters: each(helm.parameters, |it| {
                pair(it.name, it.value, it.force_string)
            }),
            release_name: helm.release_name,
            values: helm.values,
            file_parameters: each(helm.file_parameters, |it| pair(it.name, it.path, false)),
            version: helm.version,
            pass_credentials: helm.pass_credentials,
            ignore_missing_value_files: helm.ignore_missing_value_files,
            skip_crds: helm.skip_crds,
            values_object: helm.values_object.map(RawJson::from),
            namespace: helm.namespace,
            kube_version: helm.kube_version,
            api_versions: helm.api_versions,
            skip_tests: helm.skip_tests,
            skip_schema_validation: helm.skip_schema_validation,
        }
    }
}

/// Key order is part of the cache key. A `Value` prints its keys sorted, as the API server does
/// when it hands the Application to stock.
impl From<serde_json::Value> for RawJson {
    fn from(value: serde_json::Value) -> Self {
        Self {
            json: value.to_string(),
        }
    }
}

impl From<argocd::Kustomize> for Kustomize {
    fn from(kustomize: argocd::Kustomize) -> Self {
        Self {
            name_prefix: kustomize.name_prefix,
            name_suffix: kustomize.name_suffix,
            images: kustomize.images,
            common_labels: kustomize.common_labels,
            version: kustomize.version,
            common_annotations: kustomize.common_annotations,
            force_common_labels: kustomize.force_common_labels,
            force_common_annotations: kustomize.force_common_annotations,
            namespace: kustomize.namespace,
            common_annotations_envsubst: kustomize.common_annotations_envsubst,
            replicas: each(kustomize.replicas, Replica::from),
            patches: each(kustomize.patches, Patch::from),
            components: kustomize.components,
            label_without_selector: kustomize.label_without_selector,
            kube_version: kustomize.kube_version,
            api_versions: kustomize.api_versions,
            ignore_missing_components: kustomize.ignore_missing_components,
            label_include_templates: kustomize.label_include_templates,
        }
    }
}

impl From<argocd::KustomizeReplica> for Replica {
    fn from(replica: argocd::KustomizeReplica) -> Self {
        let (is_string, int, string) = match replica.count {
            argocd::IntOrString::Int(int) => (false, int, String::new()),
            argocd::IntOrString::String(string) => (true, 0, string),
        };
        Self {
            name: replica.name,
            count: Some(IntOrString {
                is_string,
                int,
                string,
            }),
        }
    }
}

impl From<argocd::KustomizePatch> for Patch {
    fn from(patch: argocd::KustomizePatch) -> Self {
        let target = patch.target.map(|it| Selector {
            id: Some(ResourceId {
                gvk: Some(Gvk {
                    group: it.group,
                    version: it.version,
                    kind: it.kind,
                }),
                name: it.name,
                namespace: it.namespace,
            }),
            annotation_selector: it.annotation_selector,
            label_selector: it.label_selector,
        });
        Self {
            path: patch.path,
            patch: patch.patch,
            target,
            options: patch.options,
        }
    }
}

impl From<argocd::Directory> for Directory {
    fn from(directory: argocd::Directory) -> Self {
        let variable = |it: argocd::JsonnetVar| pair(it.name, it.value, it.code);
        Self {
            recurse: directory.recurse,
            jsonnet: Some(Jsonnet {
                ext_vars: each(directory.jsonnet.ext_vars, variable),
                tlas: each(directory.jsonnet.tlas, variable),
                libs: directory.jsonnet.libs,
            }),
            exclude: directory.exclude,
            include: directory.include,
            disable_extension_filter: directory.disable_extension_filter,
        }
    }
}

impl From<argocd::Plugin> for Plugin {
    fn from(plugin: argocd::Plugin) -> Self {
        Self {
            name: plugin.name,
            env: each(plugin.env, |it| pair(it.name, it.value, false)),
            parameters: each(plugin.parameters, |it| PluginParameter {
                name: it.name,
                map: it.map.map(|entries| StringMap { entries }),
                array: it.array.map(|items| Strings { items }),
                string: it.string,
            }),
        }
    }
}

fn each<T, U>(items: Vec<T>, convert: impl Fn(T) -> U) -> Vec<U> {
    items.into_iter().map(convert).collect()
}

fn pair(name: String, value: String, flag: bool) -> Pair {
    Pair { name, value, flag }
}
