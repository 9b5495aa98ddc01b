//! Runs a Go template from `argocd-cm`, within limits.

use std::fmt;

use gotmpl::{Template, Value};
use tiphys_argocd::{Commit, CommitReference, HydratorSettings, Time};

pub(crate) const MAX_BYTES: usize = 1 << 20;
const MAX_ITERATIONS: u64 = 100_000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    #[error(
        "sourceHydrator.commitMessageTemplate uses the function `{0}`, which Tiphys does not have: see docs/hydrator.md for those that it has"
    )]
    Function(String),
    #[error("sourceHydrator.commitMessageTemplate gives more than {MAX_BYTES} bytes")]
    TooLong,
    #[error("sourceHydrator.commitMessageTemplate: {0}")]
    Other(String),
}

impl From<gotmpl::TemplateError> for TemplateError {
    fn from(error: gotmpl::TemplateError) -> Self {
        match error {
            gotmpl::TemplateError::UndefinedFunction(name) => Self::Function(name),
            gotmpl::TemplateError::Write => Self::TooLong,
            other => Self::Other(other.to_string()),
        }
    }
}

/// Tries the message's template on a commit that has every member.
pub fn check_template(settings: &HydratorSettings) -> Result<(), TemplateError> {
    let (sha, author, url) = ("0".repeat(40), "A <a@example.com>", "https://example.com/a");
    let reference = CommitReference {
        author: author.into(),
        date: Time::default().to_string(),
        subject: "Subject".into(),
        body: "Body".into(),
        sha: sha.clone(),
        repo_url: url.into(),
    };
    let commit = Commit {
        author: author.into(),
        date: Some(Time::default()),
        message: "Subject\n\nBody".into(),
        references: vec![reference],
    };
    crate::commit_message(settings, url, &sha, &commit).map(drop)
}

pub(crate) fn render(template: &str, data: &Value) -> Result<String, TemplateError> {
    let template = crate::sprig::install(Template::new("message").max_range_iters(MAX_ITERATIONS))
        .parse(template)?;
    let mut output = Limited(String::new());
    template.execute_fmt(&mut output, data)?;
    Ok(output.0)
}

struct Limited(String);

impl fmt::Write for Limited {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_BYTES {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}
