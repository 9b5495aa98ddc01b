//! Parses `data/defaults.txt`, whose head describes the format.

use std::sync::LazyLock;

use serde_json::Value;

use crate::pointer::Pointer;

#[derive(Debug)]
pub(crate) struct Rule {
    pub(super) path: Pointer,
    pub(super) action: Action,
    pub(super) source: Source,
    pub(super) conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    Fill,
    AddKeys,
    Overwrite,
}

#[derive(Debug)]
pub(super) enum Source {
    Constant(Value),
    Copy(Pointer),
    PullPolicy,
}

#[derive(Debug)]
pub(super) enum Condition {
    Set(Pointer),
    Unset(Pointer),
    Equal(Pointer, Value),
    Unequal(Pointer, Value),
    Bare,
}

/// A rule with the API versions and the types that it belongs to, each list separated by spaces.
struct Entry {
    versions: &'static str,
    types: &'static str,
    rule: Rule,
}

static ENTRIES: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    let (mut versions, mut types, mut entries) = ("", "", Vec::new());
    for line in include_str!("../../data/defaults.txt").lines() {
        if let Some(rule) = line.strip_prefix("  ") {
            let rule = parse_rule(rule).expect("the tests parse every rule");
            entries.push(Entry {
                versions,
                types,
                rule,
            });
        } else if line.starts_with('[') {
            versions = line.trim_matches(['[', ']']);
        } else {
            types = line.trim_end_matches(':');
        }
    }
    entries
});

pub(crate) fn rules_of(api_version: &str, name: &str) -> Vec<&'static Rule> {
    let lists = |words: &str, wanted| words.split(' ').any(|word| word == wanted);
    let applies = |entry: &&Entry| lists(entry.types, name) && lists(entry.versions, api_version);
    ENTRIES
        .iter()
        .filter(applies)
        .map(|entry| &entry.rule)
        .collect()
}

impl Rule {
    /// The value, if this rule always gives that field the same one.
    pub(crate) fn constant_for(&self, field: &str) -> Option<&Value> {
        match &self.source {
            Source::Constant(value)
                if self.conditions.is_empty() && self.path.steps() == [field] =>
            {
                Some(value)
            }
            _ => None,
        }
    }
}

fn parse_rule(line: &str) -> Option<Rule> {
    let mut words = line.split(' ');
    Some(Rule {
        path: Pointer::new(words.next()?),
        action: match words.next()? {
            "=" => Action::Fill,
            "+=" => Action::AddKeys,
            ":=" => Action::Overwrite,
            _ => return None,
        },
        source: match words.next()? {
            "pull-policy" => Source::PullPolicy,
            path if path.starts_with('/') => Source::Copy(Pointer::new(path)),
            json => Source::Constant(json.parse().ok()?),
        },
        conditions: words.skip(1).map(parse_condition).collect::<Option<_>>()?,
    })
}

fn parse_condition(word: &str) -> Option<Condition> {
    Some(if word == "bare" {
        Condition::Bare
    } else if let Some(path) = word.strip_prefix('!') {
        Condition::Unset(Pointer::new(path))
    } else if let Some((path, json)) = word.split_once("!=") {
        Condition::Unequal(Pointer::new(path), json.parse().ok()?)
    } else if let Some((path, json)) = word.split_once('=') {
        Condition::Equal(Pointer::new(path), json.parse().ok()?)
    } else {
        Condition::Set(Pointer::new(word))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::{Type, builtin};
    use crate::typed::{self, Unknown};

    fn type_at<'a>(of: &'a Type, path: &Pointer) -> Option<&'a Type> {
        path.steps()
            .iter()
            .try_fold(of, |of, step| match step.as_str() {
                "*" => Some(&of.list()?.item),
                key => of.record()?.child(key),
            })
    }

    #[test]
    fn every_rule_names_real_fields_and_gives_a_value_of_their_type() {
        for Entry {
            versions,
            types,
            rule,
        } in ENTRIES.iter()
        {
            for name in types.split(' ') {
                let found = versions
                    .split(' ')
                    .filter_map(|version| builtin::named(version, name));
                assert_ne!(found.clone().count(), 0, "{name}");
                for of in found {
                    let field =
                        type_at(of, &rule.path).unwrap_or_else(|| panic!("{name} {rule:?}"));
                    if let Source::Constant(value) = &rule.source {
                        assert!(
                            typed::fits(value, field, Unknown::Refuse),
                            "{name} {rule:?}"
                        );
                    }
                    for condition in &rule.conditions {
                        use Condition::{Equal, Set, Unequal, Unset};
                        if let Set(path) | Unset(path) | Equal(path, _) | Unequal(path, _) =
                            condition
                        {
                            assert!(type_at(of, path).is_some(), "{name} {rule:?}");
                        }
                    }
                }
            }
        }
    }
}
