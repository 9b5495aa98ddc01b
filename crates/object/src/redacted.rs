//! Keeps the credentials that people put in URLs out of logs, Events, metrics and reports.

use std::fmt;

/// A URL, or any text with URLs in it, that prints without their users and passwords.
///
/// The user of an SSH address stays, as in stock's metrics. Any other user may be a token.
#[derive(Clone, Copy)]
pub struct Redacted<'a>(pub &'a str);

impl fmt::Display for Redacted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut before = "";
        for piece in self.0.split_inclusive("://") {
            match userinfo(piece).filter(|_| !before.is_empty()) {
                None => f.write_str(piece)?,
                Some((userinfo, rest)) if before.ends_with("ssh://") => {
                    let user = userinfo.split(':').next().unwrap_or_default();
                    write!(f, "{user}@{rest}")?;
                }
                Some((_, rest)) => f.write_str(rest)?,
            }
            before = piece;
        }
        Ok(())
    }
}

impl fmt::Debug for Redacted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.to_string(), f)
    }
}

/// Splits what follows a `://` at the `@` that ends its user and password.
fn userinfo(text: &str) -> Option<(&str, &str)> {
    let url = text.split(|c: char| c.is_whitespace() || c == '"').next()?;
    let authority = url.split('/').next()?;
    // A colon that no port follows starts a password, which may have a slash that nobody escaped.
    let has_password = !authority.starts_with('[')
        && (authority.split_once(':')).is_some_and(|(_, port)| port.parse::<u16>().is_err());
    let at = (authority.rfind('@')).or_else(|| url.find('@').filter(|_| has_password))?;
    Some((&text[..at], &text[at + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_loses_its_credentials_wherever_it_stands() {
        for (text, printed) in [
            ("https://me:hun@ter2@host:6443/a@b", "https://host:6443/a@b"),
            ("server:https://token@host", "server:https://host"),
            (
                "oci://me:hun/ter2@host/chart@sha256:0",
                "oci://host/chart@sha256:0",
            ),
            ("ssh://git:hunter2@host/repo", "ssh://git@host/repo"),
            (
                r#"Get "https://a:b@one/x" via socks5://c:d@two: no, me@example.com"#,
                r#"Get "https://one/x" via socks5://two: no, me@example.com"#,
            ),
        ] {
            assert_eq!(Redacted(text).to_string(), printed);
            assert_eq!(format!("{:?}", Redacted(text)), format!("{printed:?}"));
        }
    }

    #[test]
    fn other_text_is_unchanged() {
        for text in [
            "",
            "://",
            "admin@prod",
            "git@host:repo",
            "ssh://git@host/repo",
            "oci://host:5000/chart@sha256:0",
            "https://[::1]:6443/a@b",
            "https://host refused me@example.com",
        ] {
            assert_eq!(Redacted(text).to_string(), text);
        }
    }
}
