//! Repository Secrets and credential templates.

use std::collections::HashMap;

use crate::secret::oldest_first;
use crate::{Problem, Secret, SecretObject, go};

/// A snapshot of the `repository` and `repo-creds` Secrets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Repositories {
    /// With inherited credentials filled in.
    stored: Vec<Stored>,
    by_url: HashMap<String, Vec<usize>>,
    templates: Vec<Stored>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Stored {
    normal_url: String,
    project: String,
    repository: Result<Repository, Problem>,
}

/// A repository, or a template for those under its URL.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Repository {
    pub url: String,
    pub name: String,
    pub project: String,
    /// `git`, `helm`, `oci` or empty.
    pub kind: String,
    pub insecure: bool,
    pub insecure_ignore_host_key: bool,
    pub enable_lfs: bool,
    pub depth: i64,
    pub inherited_credentials: bool,
    pub credentials: Credentials,
}

/// What a template passes on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Credentials {
    pub username: Secret,
    pub password: Secret,
    pub bearer_token: Secret,
    pub ssh_private_key: Secret,
    pub tls_client_cert_data: Secret,
    pub tls_client_cert_key: Secret,
    pub github_app_private_key: Secret,
    pub github_app_id: i64,
    pub github_app_installation_id: i64,
    pub github_app_enterprise_base_url: String,
    pub gcp_service_account_key: Secret,
    pub proxy: Secret,
    pub no_proxy: String,
    pub enable_oci: bool,
    pub insecure_oci_force_http: bool,
    pub force_http_basic_auth: bool,
    pub use_azure_workload_identity: bool,
    pub azure_client_id: String,
    pub azure_client_secret: Secret,
    pub azure_tenant_id: String,
    pub azure_directory_endpoint: String,
}

impl Repositories {
    /// Secrets of other types are skipped.
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a SecretObject> + Clone) -> Self {
        Self::of_types(secrets, "repository", "repo-creds")
    }

    /// The credentials with which hydrated manifests are pushed. Those for reading are not among them.
    pub fn for_writing<'a>(secrets: impl IntoIterator<Item = &'a SecretObject> + Clone) -> Self {
        Self::of_types(secrets, "repository-write", "repo-write-creds")
    }

    fn of_types<'a>(
        secrets: impl IntoIterator<Item = &'a SecretObject> + Clone,
        repository_type: &str,
        template_type: &str,
    ) -> Self {
        let read = |secret_type| -> Vec<Stored> {
            let secrets = oldest_first(secrets.clone(), secret_type).into_iter();
            let store = |secret: &SecretObject| Stored {
                normal_url: normalize_url(secret.text("url")),
                project: secret.text("project").to_owned(),
                repository: Repository::parse(secret),
            };
            secrets.map(store).collect()
        };
        let mut all = Self {
            templates: read(template_type),
            ..Self::default()
        };
        for (index, mut stored) in read(repository_type).into_iter().enumerate() {
            stored.repository = stored.repository.and_then(|it| all.with_credentials(it));
            let same_url = all.by_url.entry(stored.normal_url.clone()).or_default();
            same_url.push(index);
            all.stored.push(stored);
        }
        all
    }

    /// How to reach `url` on behalf of `project`. Another project's credentials are never used.
    pub fn get(&self, url: &str, project: &str) -> Result<Repository, Problem> {
        let same_url = self.by_url.get(&normalize_url(url)).into_iter().flatten();
        let same_url = same_url.filter_map(|&index| self.stored.get(index));
        let of_project = |project| same_url.clone().find(|stored| stored.project == project);
        match of_project(project).or_else(|| of_project("")) {
            Some(stored) => stored.repository.clone(),
            None => self.with_credentials(Repository {
                url: url.to_owned(),
                ..Repository::default()
            }),
        }
    }

    /// The well-formed repositories.
    pub fn iter(&self) -> impl Iterator<Item = &Repository> {
        self.stored.iter().flat_map(|stored| &stored.repository)
    }

    /// The well-formed credential templates.
    pub fn templates(&self) -> impl Iterator<Item = &Repository> {
        self.templates.iter().flat_map(|stored| &stored.repository)
    }

    /// The malformed Secrets. Each fails only the sources that need it.
    pub fn problems(&self) -> Vec<Problem> {
        let all = self.stored.iter().chain(&self.templates);
        let mut problems: Vec<_> = all.filter_map(|it| it.repository.clone().err()).collect();
        problems.sort();
        problems.dedup();
        problems
    }

    fn with_credentials(&self, mut repository: Repository) -> Result<Repository, Problem> {
        if repository.credentials.can_authenticate() {
            return Ok(repository);
        }
        let url = normalize_url(&repository.url);
        // `max_by_key` takes the last of equals, and the oldest comes first.
        let longest = (self.templates.iter().rev())
            .filter(|it| !it.normal_url.is_empty() && url.starts_with(&it.normal_url))
            .max_by_key(|it| it.normal_url.len());
        if let Some(template) = longest {
            let template = template.repository.as_ref().map_err(Clone::clone)?;
            if repository.kind.is_empty() {
                repository.kind.clone_from(&template.kind);
            }
            repository.credentials.inherit(&template.credentials);
            repository.inherited_credentials = true;
        }
        Ok(repository)
    }
}

impl Repository {
    fn parse(secret: &SecretObject) -> Result<Self, Problem> {
        let malformed = |key, expected| {
            Problem::of_secret(&secret.metadata.name, format!("`{key}` must be {expected}"))
        };
        let flag = |key| match secret.data.get(key) {
            Some(word) => {
                go::parse_bool(word.expose()).ok_or_else(|| malformed(key, "true or false"))
            }
            None => Ok(false),
        };
        let number = |key| match secret.data.get(key) {
            Some(digits) => (digits.expose().parse()).map_err(|_| malformed(key, "a whole number")),
            None => Ok(0),
        };
        let text = |key| secret.text(key).to_owned();
        // Stock spells these with `Id` in a repository's Secret, and with `ID` in a template's.
        let id = |stem| {
            let spelt = ["Id", "ID"].map(|end| secret.text(&format!("{stem}{end}")));
            spelt
                .into_iter()
                .find(|it| !it.is_empty())
                .unwrap_or_default()
                .to_owned()
        };
        let hidden = |key| Secret::from(secret.text(key));
        Ok(Self {
            url: text("url"),
            name: text("name"),
            project: text("project"),
            kind: text("type"),
            insecure: flag("insecure")?,
            insecure_ignore_host_key: flag("insecureIgnoreHostKey")?,
            enable_lfs: flag("enableLfs")?,
            depth: number("depth")?,
            inherited_credentials: false,
            credentials: Credentials {
                username: hidden("username"),
                password: hidden("password"),
                bearer_token: hidden("bearerToken"),
                ssh_private_key: hidden("sshPrivateKey"),
                tls_client_cert_data: hidden("tlsClientCertData"),
                tls_client_cert_key: hidden("tlsClientCertKey"),
                github_app_private_key: hidden("githubAppPrivateKey"),
                github_app_id: number("githubAppID")?,
                github_app_installation_id: number("githubAppInstallationID")?,
                github_app_enterprise_base_url: text("githubAppEnterpriseBaseUrl"),
                gcp_service_account_key: hidden("gcpServiceAccountKey"),
                proxy: hidden("proxy"),
                no_proxy: text("noProxy"),
                enable_oci: flag("enableOCI")?,
                insecure_oci_force_http: flag("insecureOCIForceHttp")?,
                force_http_basic_auth: flag("forceHttpBasicAuth")?,
                use_azure_workload_identity: flag("useAzureWorkloadIdentity")?,
                azure_client_id: id("azureServicePrincipalClient"),
                azure_client_secret: hidden("azureServicePrincipalClientSecret"),
                azure_tenant_id: id("azureServicePrincipalTenant"),
                azure_directory_endpoint: text("azureActiveDirectoryEndpoint"),
            },
        })
    }
}

impl Credentials {
    /// Whether they are useless to a repo-server that does not know Azure's service principals.
    pub fn rely_on_azure_principal(&self) -> bool {
        !self.azure_client_secret.is_empty() && !self.have_other_means()
    }

    fn can_authenticate(&self) -> bool {
        !self.azure_client_secret.is_empty() || self.have_other_means()
    }

    /// A Google service account key does not count, in stock either.
    fn have_other_means(&self) -> bool {
        let means = [
            &self.username,
            &self.password,
            &self.bearer_token,
            &self.ssh_private_key,
            &self.tls_client_cert_data,
            &self.github_app_private_key,
        ];
        self.use_azure_workload_identity || means.iter().any(|it| !it.is_empty())
    }

    /// Takes everything from the template but the values that are set without authenticating.
    /// The switches are always the template's.
    fn inherit(&mut self, template: &Self) {
        let own = std::mem::replace(self, template.clone());
        prefer(&mut self.tls_client_cert_key, own.tls_client_cert_key);
        prefer(&mut self.github_app_id, own.github_app_id);
        prefer(
            &mut self.github_app_installation_id,
            own.github_app_installation_id,
        );
        prefer(
            &mut self.github_app_enterprise_base_url,
            own.github_app_enterprise_base_url,
        );
        prefer(
            &mut self.gcp_service_account_key,
            own.gcp_service_account_key,
        );
        prefer(&mut self.proxy, own.proxy);
        prefer(&mut self.no_proxy, own.no_proxy);
        prefer(&mut self.azure_client_id, own.azure_client_id);
        prefer(&mut self.azure_tenant_id, own.azure_tenant_id);
        prefer(
            &mut self.azure_directory_endpoint,
            own.azure_directory_endpoint,
        );
    }
}

fn prefer<T: Default + PartialEq>(slot: &mut T, own: T) {
    if own != T::default() {
        *slot = own;
    }
}

/// The form in which repository URLs are compared, and shown in metrics: lower case, without
/// `.git`, and with `git@host:path` and `ssh://git@host/path` alike.
pub fn normalize_url(url: &str) -> String {
    let mut url = url.trim().to_lowercase();
    if is_scp_like(&url) {
        url = url.replacen(':', "/", 1);
    }
    let url = url.strip_suffix(".git").unwrap_or(&url);
    url.strip_prefix("ssh://").unwrap_or(url).to_owned()
}

fn is_scp_like(url: &str) -> bool {
    let halves = url.rsplit_once('@');
    halves.is_some_and(|(user, rest)| !user.contains(['/', ':']) && !rest.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secret::test_secret;

    #[test]
    fn spellings_of_one_url_are_equal() {
        let check = |url, expected| assert_eq!(normalize_url(url), expected);
        check(" HTTPS://Git.test/A.git\n", "https://git.test/a");
        check("git@git.test:org/a.git", "git@git.test/org/a");
        check("ssh://git@git.test:22/org/a", "git@git.test:22/org/a");
        check("https://me@git.test:8443/a/", "https://me@git.test:8443/a/");
    }

    #[test]
    fn a_service_principal_is_inherited_and_write_secrets_stay_apart() {
        let secrets = [
            test_secret(
                "repository",
                "a",
                &[
                    ("url", "https://h/a"),
                    ("azureServicePrincipalTenantId", "own"),
                ],
            ),
            test_secret(
                "repo-creds",
                "b",
                &[
                    ("url", "https://h"),
                    ("azureServicePrincipalClientID", "client"),
                    ("azureServicePrincipalTenantID", "shared"),
                    ("azureServicePrincipalClientSecret", "s"),
                ],
            ),
            test_secret(
                "repo-write-creds",
                "c",
                &[("url", "https://h/w"), ("password", "write")],
            ),
        ];
        let get = |all: Repositories, url| all.get(url, "p").unwrap().credentials;
        let read = get(Repositories::new(&secrets), "https://h/a");
        assert_eq!(
            [&read.azure_client_id, &read.azure_tenant_id],
            ["client", "own"]
        );
        assert!(read.rely_on_azure_principal());
        assert!(
            get(Repositories::new(&secrets), "https://h/w")
                .password
                .is_empty()
        );
        assert_eq!(
            get(Repositories::for_writing(&secrets), "https://h/a"),
            Credentials::default()
        );
        assert_eq!(
            get(Repositories::for_writing(&secrets), "https://h/w")
                .password
                .expose(),
            "write"
        );
    }

    #[test]
    fn credentials_come_from_the_project_then_the_shared_secret_then_the_longest_template() {
        let secret = |kind, name, url, more: &[(&str, &str)]| {
            test_secret(kind, name, &[&[("url", url)], more].concat())
        };
        let secrets = [
            secret("repository", "a", "https://h/a", &[("password", "shared")]),
            secret(
                "repository",
                "b",
                "https://h/a.git",
                &[("password", "own"), ("project", "p")],
            ),
            secret(
                "repository",
                "c",
                "https://h/c",
                &[("password", "own"), ("project", "p")],
            ),
            secret(
                "repository",
                "d",
                "https://h/org/d",
                &[("proxy", "mine"), ("enableOCI", "1")],
            ),
            secret("repository", "e", "https://h/e", &[("insecure", "yes")]),
            secret("repo-creds", "f", "https://h", &[("password", "short")]),
            secret(
                "repo-creds",
                "g",
                "https://h/org",
                &[("password", "long"), ("proxy", "theirs")],
            ),
        ];
        let repositories = Repositories::new(&secrets);
        let get = |url, project| repositories.get(url, project).unwrap().credentials;
        assert_eq!(get("https://H/a", "p").password.expose(), "own");
        assert_eq!(get("https://h/a", "q").password.expose(), "shared");
        assert_eq!(get("https://h/c", "q").password.expose(), "short");
        assert_eq!(get("https://other", "q"), Credentials::default());
        let inherited = Credentials {
            password: "long".into(),
            proxy: "mine".into(),
            ..Credentials::default()
        };
        assert_eq!(get("https://h/org/d", "q"), inherited);
        let problem = repositories.get("https://h/e", "q").unwrap_err();
        assert_eq!(
            problem.to_string(),
            "Secret e: `insecure` must be true or false"
        );
        assert_eq!(repositories.problems(), [problem]);
    }
}
