//! What can go wrong with a request, worded as Go's client words it, because the text ends up in
//! conditions and sync results that users search for.

use std::fmt;
use std::time::Duration;

use serde::Deserialize;
use tiphys_ownership::NotOwner;

use crate::ConfigError;

/// A failed request. It is cheap to clone, so that one failure can answer everyone who waited.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The API server answered, and refused.
    #[error("{}", .0.message)]
    Api(Box<Status>),
    /// No answer came. A write may or may not have happened.
    #[error("{request}: {cause}")]
    Unreachable {
        /// The method and URL: `Get "https://host/version"`.
        request: String,
        cause: String,
    },
    /// The exec plugin or the token file gave nothing to send.
    #[error("getting credentials: {0}")]
    Credentials(String),
    #[error("the cluster's connection settings are unusable: {0}")]
    Misconfigured(#[from] ConfigError),
    /// The request could not be made, and would fail the same way again.
    #[error("{0}")]
    Invalid(String),
    /// The answer is not what a Kubernetes API server sends.
    #[error("the server's answer could not be read: {0}")]
    Malformed(String),
    /// The write was not sent, or was abandoned in flight. This belongs in no status.
    #[error(transparent)]
    NotOwner(#[from] NotOwner),
}

impl Error {
    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Api(status) => Some(status),
            _ => None,
        }
    }

    /// The HTTP status code, if the server answered.
    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// A `resourceVersion` or UID precondition did not hold.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409) && !self.is_already_exists()
    }

    pub fn is_already_exists(&self) -> bool {
        self.status()
            .is_some_and(|status| status.reason == "AlreadyExists")
    }

    /// The credentials were refused (401), or lack the right (403).
    pub fn is_denied(&self) -> bool {
        matches!(self.code(), Some(401 | 403))
    }

    /// The object does not pass validation.
    pub fn is_invalid(&self) -> bool {
        self.code() == Some(422)
    }

    /// Whether the fault lies with the cluster as a whole rather than with what was asked of it.
    pub fn is_cluster_wide(&self) -> bool {
        matches!(
            self,
            Self::Unreachable { .. } | Self::Credentials(_) | Self::Misconfigured(_)
        ) || self.code() == Some(401)
    }

    /// How long the server asked us to wait, if it turned the request away unread (429).
    pub fn retry_after(&self) -> Option<Duration> {
        let status = self.status().filter(|status| status.code == 429)?;
        Some(Duration::from_secs(
            status.details.retry_after_seconds.clamp(1, 30),
        ))
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Self::Api(Box::new(status))
    }
}

/// Gives the position only: serde's own text quotes the value, which may be part of a Secret.
impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Malformed(format!("unexpected JSON at byte {}", error.column()))
    }
}

impl From<tiphys_object::ParseError> for Error {
    fn from(error: tiphys_object::ParseError) -> Self {
        Self::Malformed(error.to_string())
    }
}

/// The API server's account of a refusal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Status {
    pub code: u16,
    pub reason: String,
    pub message: String,
    pub details: Details,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Details {
    pub name: String,
    pub kind: String,
    pub retry_after_seconds: u64,
    pub causes: Vec<Cause>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Cause {
    pub reason: String,
    pub message: String,
    pub field: String,
}

impl Status {
    /// Reads the body of a refusal. Proxies and aggregated APIs answer in plain text or HTML.
    pub fn from_response(code: u16, body: &[u8]) -> Self {
        match serde_json::from_slice::<Self>(body) {
            Ok(status) if !status.message.is_empty() => Self { code, ..status },
            _ => Self {
                code,
                message: generic_message(code, body),
                ..Self::default()
            },
        }
    }
}

fn generic_message(code: u16, body: &[u8]) -> String {
    let text: String = String::from_utf8_lossy(body)
        .trim()
        .chars()
        .take(200)
        .collect();
    match code {
        401 => "the server has asked for the client to provide credentials".into(),
        403 if !text.is_empty() => text,
        404 => "the server could not find the requested resource".into(),
        405 => "the server does not allow this method on the requested resource".into(),
        429 => {
            "the server has received too many requests and has asked us to try again later".into()
        }
        503 => "the server is currently unable to handle the request".into(),
        500.. => {
            format!("an error on the server ({text:?}) has prevented the request from succeeding")
        }
        _ => format!(
            "the server responded with the status code {code} but did not return more information"
        ),
    }
}

/// An error with all its causes. Network errors say what matters only in the innermost.
pub(crate) struct Chain<'a>(pub &'a (dyn std::error::Error + 'static));

impl fmt::Display for Chain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)?;
        match self.0.source() {
            Some(source) => write!(f, ": {}", Chain(source)),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refusals_read_as_in_go() {
        let check = |code, body: &str, expected: &str| {
            let error = Error::from(Status::from_response(code, body.as_bytes()));
            assert_eq!(
                (error.code(), error.to_string().as_str()),
                (Some(code), expected)
            );
        };
        check(
            404,
            r#"{"kind":"Status","message":"pods \"a\" not found"}"#,
            "pods \"a\" not found",
        );
        check(
            404,
            "404 page not found\n",
            "the server could not find the requested resource",
        );
        check(
            503,
            "service unavailable",
            "the server is currently unable to handle the request",
        );
        check(
            502,
            "<html>",
            "an error on the server (\"<html>\") has prevented the request from succeeding",
        );
    }

    #[test]
    fn an_existing_name_is_not_a_conflict() {
        let body = br#"{"message":"exists","reason":"AlreadyExists"}"#;
        let error = Error::from(Status::from_response(409, body));
        assert!(error.is_already_exists() && !error.is_conflict());
    }
}
