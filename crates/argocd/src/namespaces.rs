//! Lists of the namespaces that Applications may live in.

use crate::Glob;

/// A regular expression that needs more steps than this on one name matches nothing.
const MAX_BACKTRACKS: usize = 100_000;

/// `--application-namespaces` or a project's `sourceNamespaces`: globs, and regular expressions
/// between slashes, which may look ahead as in `/^(?!kube-)/`. A malformed entry admits nothing.
#[derive(Clone, Debug, Default)]
pub struct NamespacePatterns {
    globs: Vec<Glob>,
    regexes: Vec<fancy_regex::Regex>,
    malformed: Vec<String>,
}

impl NamespacePatterns {
    pub fn new(patterns: &[String]) -> Self {
        let mut list = Self::default();
        for pattern in patterns {
            let is_usable = match pattern
                .strip_prefix('/')
                .and_then(|it| it.strip_suffix('/'))
            {
                Some(regex) => fancy_regex::RegexBuilder::new(regex)
                    .backtrack_limit(MAX_BACKTRACKS)
                    .build()
                    .map(|regex| list.regexes.push(regex))
                    .is_ok(),
                None => list.globs.push_mut(Glob::new(pattern)).error().is_none(),
            };
            list.malformed.extend((!is_usable).then(|| pattern.clone()));
        }
        list
    }

    pub fn matches(&self, namespace: &str) -> bool {
        self.globs.iter().any(|glob| glob.matches(namespace))
            || (self.regexes.iter()).any(|regex| regex.is_match(namespace).unwrap_or(false))
    }

    /// Whether it admits no namespace at all.
    pub fn is_empty(&self) -> bool {
        self.globs.is_empty() && self.regexes.is_empty()
    }

    pub fn malformed(&self) -> &[String] {
        &self.malformed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_and_regular_expressions_mix() {
        let list =
            NamespacePatterns::new(&["team-*", "/^(?!kube).*-apps$/", "/(/"].map(String::from));
        let admitted = ["team-a", "web-apps", "kube-apps", "("].map(|name| list.matches(name));
        assert_eq!(admitted, [true, true, false, false]);
        assert_eq!(list.malformed(), ["/(/"]);
    }
}
