//! The glob dialect of Argo CD's settings and projects.

use std::iter::Peekable;
use std::str::Chars;

/// How deep `{a,{b,c}}` may nest.
const MAX_NESTING: usize = 32;

/// A compiled pattern: `*`, `**`, `?`, `[abc]`, `[!abc]`, `[a-z]`, `{a,b}` and `\` to escape.
/// Matching takes time proportional to the pattern's length times the text's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Glob {
    pattern: String,
    separator: Option<char>,
    terms: Result<Vec<Term>, GlobError>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum GlobError {
    #[error("a `[` needs a `]` after either a list of characters or one rising range")]
    Class,
    #[error("braces nest deeper than {MAX_NESTING} levels")]
    TooDeep,
    #[error("a `[` is empty or not closed, or a `\\` has nothing after it")]
    Path,
}

impl<'de> serde::Deserialize<'de> for Glob {
    fn deserialize<D: serde::Deserializer<'de>>(pattern: D) -> Result<Self, D::Error> {
        String::deserialize(pattern).map(|pattern| Self::new(&pattern))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Term {
    Text(String),
    /// `*`, which stops at the separator.
    Star,
    DoubleStar,
    /// `?`, which is never the separator.
    One,
    Class {
        negated: bool,
        ranges: Vec<(char, char)>,
    },
    Either(Vec<Vec<Term>>),
}

impl Glob {
    /// A malformed pattern matches nothing, as in stock; [`Self::error`] tells.
    pub fn new(pattern: &str) -> Self {
        Self {
            pattern: pattern.to_owned(),
            separator: None,
            terms: parse_terms(&mut pattern.chars().peekable(), 0),
        }
    }

    /// A pattern whose `*` and `?` do not match `separator`.
    pub fn with_separator(pattern: &str, separator: char) -> Self {
        Self {
            separator: Some(separator),
            ..Self::new(pattern)
        }
    }

    /// The dialect of Go's `filepath.Match`, which a project's resource lists use: no braces,
    /// `[^a-z0-9]` for classes, and `/` as the separator.
    pub(crate) fn for_paths(pattern: &str) -> Self {
        Self {
            pattern: pattern.to_owned(),
            separator: Some('/'),
            terms: parse_path_terms(&mut pattern.chars().peekable()).ok_or(GlobError::Path),
        }
    }

    /// Matches `text` and nothing else.
    pub(crate) fn literal(text: &str) -> Self {
        Self {
            pattern: text.to_owned(),
            separator: None,
            terms: Ok(vec![Term::Text(text.to_owned())]),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.pattern
    }

    pub fn error(&self) -> Option<GlobError> {
        self.terms.as_ref().err().copied()
    }

    pub fn matches(&self, text: &str) -> bool {
        match self.terms.as_deref() {
            Err(_) => false,
            Ok([]) => text.is_empty(),
            Ok([Term::Text(literal)]) => literal == text,
            Ok([star]) if self.matches_anything(star) => true,
            // Two quirks of stock's matcher, which rules in use may rely on: the ends around a lone
            // star may overlap, so `team-*-prod` matches `team-prod`, and a lone `?` or `[!a]`
            // matches the empty text.
            Ok([Term::Text(start), star, Term::Text(end)]) if self.matches_anything(star) => {
                text.starts_with(start) && text.ends_with(end)
            }
            Ok([Term::One | Term::Class { negated: true, .. }]) if text.is_empty() => true,
            Ok(terms) => self.advance(terms, text, vec![0]).last() == Some(&text.len()),
        }
    }

    fn matches_anything(&self, term: &Term) -> bool {
        *term == Term::DoubleStar || (*term == Term::Star && self.separator.is_none())
    }

    /// Every offset at which `terms` can end if they start at one of `offsets`. Both are sorted.
    fn advance(&self, terms: &[Term], text: &str, offsets: Vec<usize>) -> Vec<usize> {
        terms.iter().fold(offsets, |offsets, term| {
            let one_char = |accepts: &dyn Fn(char) -> bool| {
                let step = |&at: &usize| {
                    let next = text[at..].chars().next().filter(|c| accepts(*c))?;
                    Some(at + next.len_utf8())
                };
                offsets.iter().filter_map(step).collect()
            };
            match term {
                Term::Text(literal) => (offsets.iter())
                    .filter(|&&at| text[at..].starts_with(literal))
                    .map(|at| at + literal.len())
                    .collect(),
                Term::Star => runs(text, &offsets, self.separator),
                Term::DoubleStar => runs(text, &offsets, None),
                Term::One => one_char(&|c| Some(c) != self.separator),
                Term::Class { negated, ranges } => {
                    one_char(&|c| ranges.iter().any(|&(lo, hi)| lo <= c && c <= hi) != *negated)
                }
                Term::Either(branches) => {
                    let ends = |branch: &Vec<Term>| self.advance(branch, text, offsets.clone());
                    let mut ends: Vec<_> = branches.iter().flat_map(ends).collect();
                    ends.sort_unstable();
                    ends.dedup();
                    ends
                }
            }
        })
    }
}

/// Every offset that can be reached from one of `starts` without crossing `stop`.
fn runs(text: &str, starts: &[usize], stop: Option<char>) -> Vec<usize> {
    let mut starts = starts.iter().peekable();
    let mut is_running = false;
    let mut ends = Vec::new();
    for (at, next) in text.char_indices().chain([(text.len(), '\0')]) {
        is_running |= starts.next_if_eq(&&at).is_some();
        ends.extend(is_running.then_some(at));
        is_running &= Some(next) != stop;
    }
    ends
}

/// Reads up to the end or, inside braces, up to the next `,` or `}`.
fn parse_terms(chars: &mut Peekable<Chars>, depth: usize) -> Result<Vec<Term>, GlobError> {
    let mut terms = Vec::new();
    while let Some(c) = chars.next_if(|c| depth == 0 || !matches!(c, ',' | '}')) {
        match c {
            '*' if chars.peek() == Some(&'*') => {
                while chars.next_if_eq(&'*').is_some() {}
                terms.push(Term::DoubleStar);
            }
            '*' => terms.push(Term::Star),
            '?' => terms.push(Term::One),
            '[' => terms.push(parse_class(chars).ok_or(GlobError::Class)?),
            '{' if depth == MAX_NESTING => return Err(GlobError::TooDeep),
            '{' => {
                // Stock lets the end of the pattern close an open brace.
                let mut branches = vec![parse_terms(chars, depth + 1)?];
                while chars.next() == Some(',') {
                    branches.push(parse_terms(chars, depth + 1)?);
                }
                terms.push(Term::Either(branches));
            }
            '\\' => push_literal(&mut terms, chars.next()),
            _ => push_literal(&mut terms, Some(c)),
        }
    }
    Ok(terms)
}

/// Unlike a shell's, a class is either one range or a list: `[a-z0-9]` is malformed.
fn parse_class(chars: &mut Peekable<Chars>) -> Option<Term> {
    let negated = chars.next_if_eq(&'!').is_some();
    let mut ranges = Vec::new();
    if chars.clone().nth(1) == Some('-') {
        let (lo, hi) = (chars.next()?, chars.nth(1)?);
        ranges.extend((lo <= hi).then_some((lo, hi)));
    } else {
        while let Some(c) = chars.next_if(|c| *c != ']') {
            let c = if c == '\\' { chars.next()? } else { c };
            ranges.push((c, c));
        }
    }
    (chars.next()? == ']' && !ranges.is_empty()).then_some(Term::Class { negated, ranges })
}

fn parse_path_terms(chars: &mut Peekable<Chars>) -> Option<Vec<Term>> {
    let bound = |chars: &mut Peekable<Chars>| match chars.next()? {
        '-' | ']' => None,
        '\\' => chars.next(),
        c => Some(c),
    };
    let mut terms = Vec::new();
    while let Some(c) = chars.next() {
        let term = match c {
            '*' => Term::Star,
            '?' => Term::One,
            '[' => {
                let negated = chars.next_if_eq(&'^').is_some();
                let mut ranges = Vec::new();
                while ranges.is_empty() || chars.next_if_eq(&']').is_none() {
                    let lo = bound(chars)?;
                    let is_range = chars.next_if_eq(&'-').is_some();
                    ranges.push((lo, if is_range { bound(chars)? } else { lo }));
                }
                Term::Class { negated, ranges }
            }
            _ => {
                push_literal(&mut terms, Some(if c == '\\' { chars.next()? } else { c }));
                continue;
            }
        };
        terms.push(term);
    }
    Some(terms)
}

fn push_literal(terms: &mut Vec<Term>, literal: Option<char>) {
    match terms.last_mut() {
        Some(Term::Text(text)) => text.extend(literal),
        _ => terms.push(Term::Text(literal.into_iter().collect())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(glob: Glob, accepted: &[&str], refused: &[&str]) {
        for text in accepted {
            assert!(glob.matches(text), "{} refuses {text}", glob.as_str());
        }
        for text in refused {
            assert!(!glob.matches(text), "{} accepts {text}", glob.as_str());
        }
    }

    #[test]
    fn each_construct_matches_what_it_should() {
        check(Glob::new(""), &[""], &["a"]);
        check(Glob::new("*.io"), &[".io", "a.b/c.io"], &["a.io."]);
        check(Glob::new("a-*-b"), &["a-x-b", "a-b"], &["a-"]);
        check(Glob::new("a?c"), &["abc", "aéc"], &["ac"]);
        check(Glob::new("[a-c][!xy]"), &["bz"], &["dz", "bx"]);
        check(Glob::new("[xa-c]"), &["-", "c"], &["b"]);
        check(Glob::new("{a,b{1,2*},}!"), &["a!", "b2x!", "!"], &["b!"]);
        check(Glob::new("{a,b"), &["b"], &["{a,b"]);
        check(Glob::new(r"a\*,}"), &["a*,}"], &["ab,}"]);
    }

    #[test]
    fn only_a_double_star_crosses_the_separator() {
        check(Glob::with_separator("a/*", '/'), &["a/", "a/b"], &["a/b/c"]);
        check(Glob::with_separator("a/**", '/'), &["a/b/c"], &["b/a/"]);
        check(Glob::with_separator("a?b", '/'), &["a.b"], &["a/b"]);
    }

    #[test]
    fn a_malformed_pattern_matches_nothing() {
        for pattern in ["[", "[]", "[a", "[z-a]", "[a-z0-9]", &"{".repeat(10_000)] {
            assert!(Glob::new(pattern).error().is_some(), "{pattern}");
            check(Glob::new(pattern), &[], &["", "a", pattern]);
        }
    }

    #[test]
    fn path_patterns_have_shell_classes_and_no_braces() {
        check(
            Glob::for_paths("[^a-c0-9]*"),
            &["d", "!x"],
            &["b", "7", "d/e"],
        );
        check(Glob::for_paths("{a,b}"), &["{a,b}"], &["a"]);
        assert_eq!(Glob::for_paths("[a-]").error(), Some(GlobError::Path));
    }

    #[test]
    fn many_stars_do_not_backtrack() {
        check(
            Glob::new(&"*a".repeat(200)),
            &[],
            &[&("a".repeat(500) + "b")],
        );
    }
}
