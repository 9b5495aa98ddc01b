//! Judging the output of `git verify-commit`, which the repo-server passes on.

/// Output that has not reached its verdict within this many lines is refused.
const MAX_LINES: usize = 39;

/// The texts are stock's, and become `ComparisonError` conditions.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum SignatureError {
    #[error("Target revision {0} in Git is not signed, but a signature is required")]
    Unsigned(String),
    #[error(
        "Found good signature made with {cipher} key {key}, but this key is not allowed in AppProject"
    )]
    UnlistedKey { cipher: String, key: String },
    #[error(
        "Found signature made with {cipher} key {key}, but verification result was invalid: '{why}'"
    )]
    Invalid {
        cipher: String,
        key: String,
        why: String,
    },
    #[error(
        "Could not verify commit signature on revision '{0}', check logs for more information."
    )]
    Unverified(String),
}

pub(super) fn check<'a>(
    mut allowed_keys: impl Iterator<Item = &'a str>,
    revision: &str,
    output: &str,
) -> Result<(), SignatureError> {
    if output.is_empty() {
        return Err(SignatureError::Unsigned(revision.to_owned()));
    }
    let unverified = || SignatureError::Unverified(revision.to_owned());
    let (cipher, key, verdict) = first_signature(output).ok_or_else(unverified)?;
    let is_listed = allowed_keys.any(|allowed| key_id(allowed) == Some(key));
    let (cipher, key) = (cipher.to_owned(), key.to_owned());
    if verdict.starts_with("gpg: Can't check signature: ") {
        let why = verdict.to_owned();
        return Err(SignatureError::Invalid { cipher, key, why });
    }
    match (is_good(verdict), is_listed) {
        (true, true) => Ok(()),
        (true, false) => Err(SignatureError::UnlistedKey { cipher, key }),
        (false, _) => Err(unverified()),
    }
}

/// The cipher, the key id and the line with the verdict.
fn first_signature(output: &str) -> Option<(&str, &str, &str)> {
    let opens_signature = |line: &str| {
        let is_date = |c: char| c.is_ascii_alphanumeric() || c == ' ' || c == ':';
        let date = line.strip_prefix("gpg: Signature made ");
        date.is_some_and(|date| date.chars().all(is_date))
    };
    let mut lines = output.lines().take(MAX_LINES);
    lines.find(|line| opens_signature(line))?;
    let words: Vec<_> = lines.next()?.split_whitespace().collect();
    let ["gpg:", "using", cipher, "key", key] = words[..] else {
        return None;
    };
    let verdict = lines.find(|line| !line.split_whitespace().take(2).eq(["gpg:", "issuer"]))?;
    Some((cipher, key_id(key)?, verdict))
}

/// `gpg: Good signature from "NAME" [trust]`, where the name, which the signer chooses, has no quote.
fn is_good(verdict: &str) -> bool {
    let trust = || {
        let rest = verdict.strip_prefix("gpg: Good signature from \"")?;
        let (_name, rest) = rest.split_once('"')?;
        rest.strip_prefix(" [")?.strip_suffix(']')
    };
    trust().is_some_and(|trust| trust.chars().all(|c| c.is_ascii_alphabetic()))
}

/// The last 16 digits of a fingerprint or key id.
fn key_id(key: &str) -> Option<&str> {
    let is_key = matches!(key.len(), 16 | 40) && key.chars().all(|c| c.is_ascii_hexdigit());
    is_key.then(|| &key[key.len() - 16..])
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "0123456789ABCDEF";

    fn verdict(key: &str, last_line: &str) -> Result<(), SignatureError> {
        let output = format!(
            "gpg: Signature made Fri Jan  2 03:04:05 2026 UTC\ngpg:     using RSA key {key}\n\
             gpg:     issuer \"a@b.test\"\n{last_line}\n"
        );
        check([KEY].into_iter(), "abc", &output)
    }

    #[test]
    fn only_a_good_signature_by_a_listed_key_passes() {
        let good = r#"gpg: Good signature from "A <a@b.test>" [ultimate]"#;
        assert_eq!(verdict(KEY, good), Ok(()));
        assert_eq!(verdict(&format!("{}{KEY}", "F".repeat(24)), good), Ok(()));
        assert_eq!(
            verdict("FFFFFFFFFFFFFFFF", good).unwrap_err().to_string(),
            "Found good signature made with RSA key FFFFFFFFFFFFFFFF, but this key is not allowed in AppProject"
        );
        let unverified = Err(SignatureError::Unverified("abc".into()));
        assert_eq!(
            verdict(KEY, r#"gpg: BAD signature from "A" [ultimate]"#),
            unverified
        );
        assert_eq!(verdict(KEY, ""), unverified);
        assert_eq!(verdict("89ABCDEF", good), unverified);
        let unchecked = verdict(KEY, "gpg: Can't check signature: No public key");
        assert!(matches!(unchecked, Err(SignatureError::Invalid { .. })));
        assert_eq!(
            check([KEY].into_iter(), "abc", ""),
            Err(SignatureError::Unsigned("abc".into()))
        );
    }
}
