//! The credentials sent with each request, renewed once for everyone who needs them.
//!
//! kube's own are not used: they run plugins on the calling thread with no time limit, put the
//! plugin's output in errors, and do not run it again after a 401.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::HeaderValue;
use kube::config::{AuthInfo, ExecConfig};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use tokio::time::Instant;

use super::ConfigError;
use super::certificates::ClientCertificate;
use crate::Error;

/// A credential is renewed this long before it expires, or half way through a shorter life.
const RENEW_EARLY: Duration = Duration::from_secs(10);
/// How often a token file is read. The kubelet rewrites it well before the token expires.
const TOKEN_FILE_PERIOD: Duration = Duration::from_secs(60);
/// A plugin that fails, or whose credentials are refused, runs at most once in this time.
const RENEW_PAUSE: Duration = Duration::from_secs(1);

/// What one request presents.
#[derive(Default)]
pub(super) struct Identity {
    pub authorization: Option<HeaderValue>,
    /// From a plugin.
    pub certificate: Option<ClientCertificate>,
}

pub(super) enum Credentials {
    Fixed(Arc<Identity>),
    Renewed {
        source: Source,
        latest: tokio::sync::Mutex<Option<Attempt>>,
    },
}

pub(super) enum Source {
    TokenFile(String),
    Plugin(Box<ExecConfig>),
}

pub(super) struct Attempt {
    outcome: Result<Arc<Identity>, Error>,
    /// `None` lasts until the server refuses it.
    expires: Option<Instant>,
    /// The earliest time at which a refusal leads to another attempt.
    renewable: Instant,
    /// Whether this attempt was itself made because of a refusal, or has met one.
    refused: bool,
}

impl Credentials {
    pub fn new(user: &AuthInfo) -> Result<Self, ConfigError> {
        let renewed = |source| {
            Ok(Self::Renewed {
                source,
                latest: tokio::sync::Mutex::default(),
            })
        };
        let authorization = if let Some(token) = &user.token {
            Some(bearer(token.expose_secret()))
        } else if let Some(path) = &user.token_file {
            return renewed(Source::TokenFile(path.clone()));
        } else if let Some(name) = &user.username {
            let password = user
                .password
                .as_ref()
                .map_or("", ExposeSecret::expose_secret);
            Some(header(format!(
                "Basic {}",
                BASE64_STANDARD.encode(format!("{name}:{password}"))
            )))
        } else if let Some(plugin) = &user.exec {
            return renewed(Source::Plugin(Box::new(plugin.clone())));
        } else if let Some(provider) = &user.auth_provider {
            return Err(ConfigError(format!(
                "auth-provider {:?} is not supported: use an exec plugin",
                provider.name
            )));
        } else {
            None
        };
        let authorization = authorization.transpose().map_err(ConfigError)?;
        Ok(Self::Fixed(Arc::new(Identity {
            authorization,
            certificate: None,
        })))
    }

    pub async fn current(&self) -> Result<Arc<Identity>, Error> {
        let (source, mut latest) = match self {
            Self::Fixed(identity) => return Ok(identity.clone()),
            Self::Renewed { source, latest } => (source, latest.lock().await),
        };
        if let Some(attempt) = latest
            .as_ref()
            .filter(|attempt| attempt.expires.is_none_or(|at| Instant::now() < at))
        {
            return attempt.outcome.clone();
        }
        let after_refusal = latest.as_ref().is_some_and(|attempt| attempt.refused);
        let (outcome, life) = match source.fetch().await {
            Ok((identity, life)) => (Ok(Arc::new(identity)), life),
            Err(cause) => {
                // A token outlives its file by long, so only the server can end its use.
                let kept = (latest.as_ref())
                    .filter(|it| matches!(source, Source::TokenFile(_)) && !it.refused)
                    .and_then(|it| it.outcome.clone().ok());
                (kept.ok_or(Error::Credentials(cause)), Some(RENEW_PAUSE))
            }
        };
        let now = Instant::now();
        *latest = Some(Attempt {
            outcome: outcome.clone(),
            expires: life.and_then(|life| now.checked_add(life)),
            renewable: if after_refusal {
                now + RENEW_PAUSE
            } else {
                now
            },
            refused: false,
        });
        outcome
    }

    /// Notes a 401, and says whether other credentials are to be had now. Of the many requests that
    /// were refused together, only the first causes a renewal.
    pub async fn refused(&self, identity: &Arc<Identity>) -> bool {
        let Self::Renewed { latest, .. } = self else {
            return false;
        };
        match latest.lock().await.as_mut() {
            Some(attempt)
                if attempt
                    .outcome
                    .as_ref()
                    .is_ok_and(|current| Arc::ptr_eq(current, identity)) =>
            {
                attempt.expires = Some(attempt.renewable);
                attempt.refused = true;
                attempt.renewable <= Instant::now()
            }
            _ => true,
        }
    }
}

impl Source {
    /// An identity, and how long to use it.
    async fn fetch(&self) -> Result<(Identity, Option<Duration>), String> {
        match self {
            Self::TokenFile(path) => {
                let token = tokio::fs::read_to_string(path)
                    .await
                    .map_err(|error| format!("reading {path}: {error}"))?;
                if token.trim().is_empty() {
                    return Err(format!("the token file {path} is empty"));
                }
                Ok((
                    Identity {
                        authorization: Some(bearer(&token)?),
                        certificate: None,
                    },
                    Some(TOKEN_FILE_PERIOD),
                ))
            }
            Self::Plugin(plugin) => {
                read_credential(&super::plugin::run(plugin).await?, jiff::Timestamp::now())
            }
        }
    }
}

fn read_credential(
    output: &[u8],
    now: jiff::Timestamp,
) -> Result<(Identity, Option<Duration>), String> {
    #[derive(Deserialize)]
    struct ExecCredential {
        status: Granted,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Granted {
        token: Option<SecretString>,
        client_certificate_data: Option<String>,
        client_key_data: Option<SecretString>,
        expiration_timestamp: Option<jiff::Timestamp>,
    }
    let ExecCredential { status } = serde_json::from_slice(output)
        .map_err(|_| "exec plugin didn't print an ExecCredential with a status field, as JSON")?;
    let token = status
        .token
        .as_ref()
        .map(ExposeSecret::expose_secret)
        .filter(|token| !token.is_empty());
    let identity = Identity {
        authorization: token.map(bearer).transpose()?,
        certificate: status
            .client_certificate_data
            .filter(|pem| !pem.is_empty())
            .zip(status.client_key_data),
    };
    if identity.authorization.is_none() && identity.certificate.is_none() {
        return Err("exec plugin didn't return a token or cert/key pair".into());
    }
    let life = status.expiration_timestamp.map(|expiry| {
        let life = Duration::try_from(expiry.duration_since(now)).unwrap_or_default();
        (life - RENEW_EARLY.min(life / 2)).max(RENEW_PAUSE)
    });
    Ok((identity, life))
}

fn bearer(token: &str) -> Result<HeaderValue, String> {
    header(format!("Bearer {}", token.trim()))
}

fn header(text: String) -> Result<HeaderValue, String> {
    let mut value = HeaderValue::try_from(text)
        .map_err(|_| "the token holds a line break or a control character")?;
    value.set_sensitive(true);
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(status: &str, expected: Result<Option<u64>, &str>) {
        let now = "2026-01-01T00:00:00Z".parse().unwrap();
        let outcome = read_credential(format!(r#"{{"status":{status}}}"#).as_bytes(), now);
        let life = outcome.map(|(_, life)| life.map(|life| life.as_secs()));
        assert_eq!(life, expected.map_err(String::from));
    }

    #[test]
    fn a_credential_is_renewed_before_it_expires() {
        check(r#"{"token":"t"}"#, Ok(None));
        check(
            r#"{"token":"t","expirationTimestamp":"2026-01-01T00:15:00Z"}"#,
            Ok(Some(890)),
        );
        check(
            r#"{"token":"t","expirationTimestamp":"2026-01-01T00:00:08Z"}"#,
            Ok(Some(4)),
        );
        check(
            r#"{"token":"t","expirationTimestamp":"2025-01-01T00:00:00Z"}"#,
            Ok(Some(1)),
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_token_is_kept_while_its_file_is_unreadable_until_it_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("token");
        let user = AuthInfo {
            token_file: Some(file.display().to_string()),
            ..AuthInfo::default()
        };
        let credentials = Credentials::new(&user).unwrap();
        let after = async |content: Option<&str>| {
            match content {
                Some(content) => std::fs::write(&file, content).unwrap(),
                None => _ = std::fs::remove_file(&file),
            }
            tokio::time::advance(TOKEN_FILE_PERIOD).await;
            let identity = credentials.current().await.ok()?;
            Some(identity.authorization.as_ref()?.to_str().ok()?.to_owned())
        };
        assert_eq!(after(None).await, None);
        for (content, expected) in [
            (Some("a"), "a"),
            (None, "a"),
            (Some("\n"), "a"),
            (Some("b"), "b"),
            (None, "b"),
        ] {
            assert_eq!(after(content).await, Some(format!("Bearer {expected}")));
        }
        credentials
            .refused(&credentials.current().await.unwrap())
            .await;
        assert_eq!(after(None).await, None);
    }

    #[test]
    fn bad_output_is_refused_without_being_quoted() {
        check(
            "{}",
            Err("exec plugin didn't return a token or cert/key pair"),
        );
        check(
            r#""hunter2""#,
            Err("exec plugin didn't print an ExecCredential with a status field, as JSON"),
        );
        check(
            r#"{"token":"hunter\n2"}"#,
            Err("the token holds a line break or a control character"),
        );
    }
}
