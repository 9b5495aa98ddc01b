//! Keeps the credentials that people put in URLs out of metrics and reports.

use std::borrow::Cow;

/// The text without the user and password of the URL that it is, or ends in.
pub fn without_userinfo(text: &str) -> Cow<'_, str> {
    let Some((scheme, rest)) = text.split_once("://") else {
        return text.into();
    };
    let authority = rest.split('/').next().unwrap_or_default();
    match authority.rfind('@') {
        Some(at) => format!("{scheme}://{}", &rest[at + 1..]).into(),
        None => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_loses_its_password_and_nothing_else() {
        assert_eq!(
            without_userinfo("https://me:hun@ter2@host:6443/a@b"),
            "https://host:6443/a@b"
        );
        assert_eq!(without_userinfo("admin@prod"), "admin@prod");
    }
}
