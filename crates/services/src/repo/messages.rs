//! The requests and replies of the repo-server. Those that may hold secrets have no `Debug`.

use std::collections::BTreeMap;

use prost::Message;

use super::integrity::{IntegrityResult, SourceIntegrity};
use super::source::{Source, Strings};

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct ManifestRequest {
    #[prost(message, optional, tag = "1")]
    pub repo: Option<Repository>,
    #[prost(string, tag = "2")]
    pub revision: String,
    #[prost(bool, tag = "3")]
    pub no_cache: bool,
    #[prost(string, tag = "4")]
    pub app_label_key: String,
    #[prost(string, tag = "5")]
    pub app_name: String,
    #[prost(string, tag = "8")]
    pub namespace: String,
    #[prost(message, optional, tag = "10")]
    pub source: Option<Source>,
    #[prost(message, repeated, tag = "11")]
    pub repos: Vec<Repository>,
    #[prost(message, optional, tag = "13")]
    pub kustomize_options: Option<KustomizeOptions>,
    #[prost(string, tag = "14")]
    pub kube_version: String,
    #[prost(string, repeated, tag = "15")]
    pub api_versions: Vec<String>,
    #[prost(bool, tag = "16")]
    pub verify_signature: bool,
    #[prost(message, repeated, tag = "17")]
    pub helm_repo_creds: Vec<RepoCreds>,
    #[prost(bool, tag = "18")]
    pub no_revision_cache: bool,
    #[prost(string, tag = "19")]
    pub tracking_method: String,
    #[prost(btree_map = "string, bool", tag = "20")]
    pub enabled_source_types: BTreeMap<String, bool>,
    #[prost(message, optional, tag = "21")]
    pub helm_options: Option<Strings>,
    #[prost(bool, tag = "22")]
    pub has_multiple_sources: bool,
    #[prost(btree_map = "string, message", tag = "23")]
    pub ref_sources: BTreeMap<String, RefTarget>,
    #[prost(string, repeated, tag = "24")]
    pub project_source_repos: Vec<String>,
    #[prost(string, tag = "25")]
    pub project_name: String,
    #[prost(string, tag = "26")]
    pub manifest_generate_paths: String,
    #[prost(string, tag = "27")]
    pub installation_id: String,
    #[prost(message, optional, tag = "28")]
    pub source_integrity: Option<SourceIntegrity>,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct ManifestResponse {
    #[prost(string, repeated, tag = "1")]
    pub manifests: Vec<String>,
    #[prost(string, tag = "4")]
    pub revision: String,
    #[prost(string, tag = "6")]
    pub source_type: String,
    #[prost(string, tag = "7")]
    pub verify_result: String,
    #[prost(string, repeated, tag = "8")]
    pub commands: Vec<String>,
    #[prost(message, optional, tag = "9")]
    pub integrity_result: Option<IntegrityResult>,
}

/// The request of `UpdateRevisionForPaths`.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct PathsRequest {
    #[prost(message, optional, tag = "1")]
    pub repo: Option<Repository>,
    #[prost(string, tag = "2")]
    pub app_label_key: String,
    #[prost(string, tag = "3")]
    pub app_name: String,
    #[prost(string, tag = "4")]
    pub namespace: String,
    #[prost(message, optional, tag = "5")]
    pub source: Option<Source>,
    #[prost(string, tag = "6")]
    pub tracking_method: String,
    #[prost(btree_map = "string, message", tag = "7")]
    pub ref_sources: BTreeMap<String, RefTarget>,
    #[prost(string, tag = "8")]
    pub kube_version: String,
    #[prost(string, repeated, tag = "9")]
    pub api_versions: Vec<String>,
    #[prost(bool, tag = "10")]
    pub has_multiple_sources: bool,
    #[prost(string, tag = "11")]
    pub synced_revision: String,
    #[prost(string, tag = "12")]
    pub revision: String,
    #[prost(string, repeated, tag = "13")]
    pub paths: Vec<String>,
    #[prost(bool, tag = "14")]
    pub no_revision_cache: bool,
    #[prost(string, tag = "15")]
    pub installation_id: String,
    #[prost(btree_map = "string, message", tag = "16")]
    pub synced_ref_sources: BTreeMap<String, RefTarget>,
    #[prost(message, optional, tag = "17")]
    pub source_integrity: Option<SourceIntegrity>,
}

#[derive(Clone, PartialEq, Message)]
pub struct PathsResponse {
    #[prost(bool, tag = "1")]
    pub changes: bool,
    #[prost(string, tag = "2")]
    pub revision: String,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct RefTarget {
    #[prost(message, optional, tag = "1")]
    pub repo: Option<Repository>,
    #[prost(string, tag = "2")]
    pub target_revision: String,
    #[prost(string, tag = "3")]
    pub chart: String,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Repository {
    #[prost(string, tag = "1")]
    pub url: String,
    #[prost(string, tag = "2")]
    pub username: String,
    #[prost(string, tag = "3")]
    pub password: String,
    #[prost(string, tag = "4")]
    pub ssh_private_key: String,
    #[prost(bool, tag = "6")]
    pub insecure_ignore_host_key: bool,
    #[prost(bool, tag = "7")]
    pub insecure: bool,
    #[prost(bool, tag = "8")]
    pub enable_lfs: bool,
    #[prost(string, tag = "9")]
    pub tls_client_cert_data: String,
    #[prost(string, tag = "10")]
    pub tls_client_cert_key: String,
    #[prost(string, tag = "11")]
    pub kind: String,
    #[prost(string, tag = "12")]
    pub name: String,
    #[prost(bool, tag = "13")]
    pub inherited_creds: bool,
    #[prost(bool, tag = "14")]
    pub enable_oci: bool,
    #[prost(string, tag = "15")]
    pub github_app_private_key: String,
    #[prost(int64, tag = "16")]
    pub github_app_id: i64,
    #[prost(int64, tag = "17")]
    pub github_app_installation_id: i64,
    #[prost(string, tag = "18")]
    pub github_app_enterprise_base_url: String,
    #[prost(string, tag = "19")]
    pub proxy: String,
    #[prost(string, tag = "20")]
    pub project: String,
    #[prost(string, tag = "21")]
    pub gcp_service_account_key: String,
    #[prost(bool, tag = "22")]
    pub force_http_basic_auth: bool,
    #[prost(string, tag = "23")]
    pub no_proxy: String,
    #[prost(bool, tag = "24")]
    pub use_azure_workload_identity: bool,
    #[prost(string, tag = "25")]
    pub bearer_token: String,
    #[prost(bool, tag = "26")]
    pub insecure_oci_force_http: bool,
    #[prost(int64, tag = "27")]
    pub depth: i64,
    #[prost(string, tag = "29")]
    pub azure_client_id: String,
    #[prost(string, tag = "30")]
    pub azure_client_secret: String,
    #[prost(string, tag = "31")]
    pub azure_tenant_id: String,
    #[prost(string, tag = "32")]
    pub azure_directory_endpoint: String,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct RepoCreds {
    #[prost(string, tag = "1")]
    pub url: String,
    #[prost(string, tag = "2")]
    pub username: String,
    #[prost(string, tag = "3")]
    pub password: String,
    #[prost(string, tag = "4")]
    pub ssh_private_key: String,
    #[prost(string, tag = "5")]
    pub tls_client_cert_data: String,
    #[prost(string, tag = "6")]
    pub tls_client_cert_key: String,
    #[prost(string, tag = "7")]
    pub github_app_private_key: String,
    #[prost(int64, tag = "8")]
    pub github_app_id: i64,
    #[prost(int64, tag = "9")]
    pub github_app_installation_id: i64,
    #[prost(string, tag = "10")]
    pub github_app_enterprise_base_url: String,
    #[prost(bool, tag = "11")]
    pub enable_oci: bool,
    #[prost(string, tag = "12")]
    pub kind: String,
    #[prost(string, tag = "13")]
    pub gcp_service_account_key: String,
    #[prost(string, tag = "19")]
    pub proxy: String,
    #[prost(bool, tag = "20")]
    pub force_http_basic_auth: bool,
    #[prost(string, tag = "23")]
    pub no_proxy: String,
    #[prost(bool, tag = "24")]
    pub use_azure_workload_identity: bool,
    #[prost(string, tag = "25")]
    pub bearer_token: String,
    #[prost(bool, tag = "26")]
    pub insecure_oci_force_http: bool,
    #[prost(string, tag = "29")]
    pub azure_client_id: String,
    #[prost(string, tag = "30")]
    pub azure_client_secret: String,
    #[prost(string, tag = "31")]
    pub azure_tenant_id: String,
    #[prost(string, tag = "32")]
    pub azure_directory_endpoint: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct KustomizeOptions {
    #[prost(string, tag = "1")]
    pub build_options: String,
    #[prost(string, tag = "2")]
    pub binary_path: String,
    #[prost(message, repeated, tag = "3")]
    pub versions: Vec<KustomizeVersion>,
}

#[derive(Clone, PartialEq, Message)]
pub struct KustomizeVersion {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub path: String,
    #[prost(string, tag = "3")]
    pub build_options: String,
}

impl From<&tiphys_argocd::Repository> for Repository {
    fn from(repository: &tiphys_argocd::Repository) -> Self {
        let shared = RepoCreds::from(repository);
        Self {
            name: repository.name.clone(),
            project: repository.project.clone(),
            insecure: repository.insecure,
            insecure_ignore_host_key: repository.insecure_ignore_host_key,
            enable_lfs: repository.enable_lfs,
            inherited_creds: repository.inherited_credentials,
            depth: repository.depth,
            url: shared.url,
            username: shared.username,
            password: shared.password,
            ssh_private_key: shared.ssh_private_key,
            tls_client_cert_data: shared.tls_client_cert_data,
            tls_client_cert_key: shared.tls_client_cert_key,
            github_app_private_key: shared.github_app_private_key,
            github_app_id: shared.github_app_id,
            github_app_installation_id: shared.github_app_installation_id,
            github_app_enterprise_base_url: shared.github_app_enterprise_base_url,
            enable_oci: shared.enable_oci,
            kind: shared.kind,
            gcp_service_account_key: shared.gcp_service_account_key,
            proxy: shared.proxy,
            force_http_basic_auth: shared.force_http_basic_auth,
            no_proxy: shared.no_proxy,
            use_azure_workload_identity: shared.use_azure_workload_identity,
            bearer_token: shared.bearer_token,
            insecure_oci_force_http: shared.insecure_oci_force_http,
            azure_client_id: shared.azure_client_id,
            azure_client_secret: shared.azure_client_secret,
            azure_tenant_id: shared.azure_tenant_id,
            azure_directory_endpoint: shared.azure_directory_endpoint,
        }
    }
}

impl From<&tiphys_argocd::Repository> for RepoCreds {
    fn from(template: &tiphys_argocd::Repository) -> Self {
        let credentials = &template.credentials;
        Self {
            url: template.url.clone(),
            username: credentials.username.expose().clone(),
            password: credentials.password.expose().clone(),
            ssh_private_key: credentials.ssh_private_key.expose().clone(),
            tls_client_cert_data: credentials.tls_client_cert_data.expose().clone(),
            tls_client_cert_key: credentials.tls_client_cert_key.expose().clone(),
            github_app_private_key: credentials.github_app_private_key.expose().clone(),
            github_app_id: credentials.github_app_id,
            github_app_installation_id: credentials.github_app_installation_id,
            github_app_enterprise_base_url: credentials.github_app_enterprise_base_url.clone(),
            enable_oci: credentials.enable_oci,
            kind: template.kind.clone(),
            gcp_service_account_key: credentials.gcp_service_account_key.expose().clone(),
            proxy: credentials.proxy.expose().clone(),
            force_http_basic_auth: credentials.force_http_basic_auth,
            no_proxy: credentials.no_proxy.clone(),
            use_azure_workload_identity: credentials.use_azure_workload_identity,
            bearer_token: credentials.bearer_token.expose().clone(),
            insecure_oci_force_http: credentials.insecure_oci_force_http,
            azure_client_id: credentials.azure_client_id.clone(),
            azure_client_secret: credentials.azure_client_secret.expose().clone(),
            azure_tenant_id: credentials.azure_tenant_id.clone(),
            azure_directory_endpoint: credentials.azure_directory_endpoint.clone(),
        }
    }
}
