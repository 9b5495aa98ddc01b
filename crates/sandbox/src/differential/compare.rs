//! Comparing two observations, and testing one against what a step waits for.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::Value;

use super::normalise::Observation;
use super::shorthand::text;

const MAX_SHOWN: usize = 10;
const MAX_VALUE_CHARS: usize = 700;

/// `*` stands for any text. Everything else, brackets too, stands for itself.
pub(super) fn matches(pattern: &str, text: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, last) = tail.rsplit_once('*').unwrap_or(("", tail));
    let rest = text
        .strip_prefix(head)
        .and_then(|rest| rest.strip_suffix(last));
    let found = middle
        .split('*')
        .fold(rest, |rest, piece| Some(rest?.split_once(piece)?.1));
    found.is_some()
}

/// Whether `path` is what `pattern` names, or lies under it.
pub(super) fn covers(pattern: &str, path: &str) -> bool {
    let parents = path.match_indices(['.', '[']).map(|(end, _)| &path[..end]);
    parents.chain([path]).any(|parent| matches(pattern, parent))
}

/// The paths at which the two differ, less those under `excused`.
pub(super) fn differences<'a>(
    [stock, candidate]: [&'a Observation; 2],
    excused: &[String],
) -> BTreeSet<&'a str> {
    let changed = stock
        .iter()
        .filter(|(path, value)| candidate.get(*path) != Some(value));
    let added = candidate
        .iter()
        .filter(|(path, _)| !stock.contains_key(*path));
    let paths = changed.chain(added).map(|(path, _)| path.as_str());
    paths
        .filter(|path| !excused.iter().any(|pattern| covers(pattern, path)))
        .collect()
}

pub(super) fn describe([stock, candidate]: [&Observation; 2], paths: &BTreeSet<&str>) -> String {
    let mut lines = String::new();
    // One missing object is hundreds of paths, and one wrong field recurs in every copy of its
    // object. So the paths of each subject take turns, and a repeat comes last.
    let mut turns: HashMap<&str, usize> = HashMap::new();
    let mut pairs = HashSet::new();
    let mut ranked: Vec<_> = paths
        .iter()
        .map(|path| {
            let subject = path.split_once(']').map_or(*path, |(subject, _)| subject);
            let is_repeat = !pairs.insert([stock, candidate].map(|side| side.get(*path)));
            let turn = turns.entry(subject).or_default();
            *turn += usize::from(!is_repeat);
            (is_repeat, *turn, *path)
        })
        .collect();
    ranked.sort_unstable();
    let shown: BTreeSet<_> = ranked
        .iter()
        .take(MAX_SHOWN)
        .map(|(.., path)| *path)
        .collect();
    for path in &shown {
        let [stock, candidate] = [stock, candidate].map(|side| show(side.get(*path)));
        lines += &format!("\n  {path}\n      stock:     {stock}\n      candidate: {candidate}");
    }
    if paths.len() > shown.len() {
        lines += &format!("\n  and {} more", paths.len() - shown.len());
    }
    lines
}

/// Says what `observation` has instead, unless a path that matches `pattern` has the value
/// `wanted`. Null wants nothing at or under the path, and `*` anything there.
pub(super) fn unmet(observation: &Observation, pattern: &str, wanted: &Value) -> Option<String> {
    let start = pattern.split('*').next().unwrap_or_default();
    let near = observation
        .range(start.to_owned()..)
        .take_while(|(path, _)| path.starts_with(start));
    let mut found = near
        .filter(|(path, _)| covers(pattern, path))
        .map(|(_, value)| value)
        .peekable();
    let first = found.peek().copied();
    let is_met = match wanted {
        Value::Null => found.all(Value::is_null),
        _ => found.any(|value| matches(&text(wanted), &text(value))),
    };
    (!is_met).then(|| format!("{pattern} is {}, not {wanted}", show(first)))
}

fn show(value: Option<&Value>) -> String {
    value.map_or("(absent)".to_owned(), |value| {
        value.to_string().chars().take(MAX_VALUE_CHARS).collect()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_excuse_covers_what_lies_under_it_and_nothing_beside_it() {
        let stock = Observation::from([("a[x].b".into(), json!(1)), ("ab".into(), json!(1))]);
        let candidate = Observation::from([("a[x].b".into(), json!(2)), ("c".into(), json!(1))]);
        let check = |excuse: &str, expected: &[&str]| {
            assert_eq!(
                Vec::from_iter(differences([&stock, &candidate], &[excuse.into()])),
                expected
            );
        };
        check("z", &["a[x].b", "ab", "c"]);
        check("a", &["ab", "c"]);
        check("a[*].b", &["ab", "c"]);
        check("a*", &["c"]);
    }

    #[test]
    fn a_step_can_wait_for_a_value_a_pattern_or_an_absence() {
        let seen = Observation::from([("a.b".into(), json!("waiting for hook"))]);
        assert_eq!(unmet(&seen, "a.b", &json!("wait*for*")), None);
        assert_eq!(unmet(&seen, "a.c", &Value::Null), None);
        assert_eq!(
            unmet(&seen, "a", &Value::Null).unwrap(),
            r#"a is "waiting for hook", not null"#
        );
        assert_eq!(
            unmet(&seen, "b", &json!("*")).unwrap(),
            r#"b is (absent), not "*""#
        );
    }
}
