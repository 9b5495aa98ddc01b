//! Where gopher-lua's source text and error messages differ from Lua 5.2's.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// The start of a long bracket, a comment, a quoted string, or an assigned empty table.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?s)(?:--)?\[(=*)\[|--[^\n]*|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|=[ \t]*\{[ \t]*\}"#)
});
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)\\(.)"));
static INDEX_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(<string>:([0-9]+): )attempt to index [a-z]+ '(.*)' \(a ([a-z]+) value\)$")
});
static ARGUMENT_ERROR: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(bad argument #[0-9]+ to )'([a-z]+)'"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is a constant")
}

/// Rewrites a script, line for line, so that Lua 5.2 reads it as gopher-lua does: an unknown
/// escape such as `"\."` stands for its character, and `pairs` follows the order of insertion.
pub(super) fn adapt(source: &str) -> String {
    let uses_pairs = source.matches("pairs").count() > source.matches("ipairs").count();
    let mut adapted = String::new();
    let mut rest = source.strip_prefix('\u{feff}').unwrap_or(source);
    while let Some(token) = TOKEN.captures(rest) {
        let whole = token.get_match();
        let (before, text) = (&rest[..whole.start()], whole.as_str());
        rest = &rest[whole.end()..];
        adapted.push_str(before);
        if let Some(level) = token.get(1) {
            let close = format!("]{}]", level.as_str());
            let (body, after) =
                rest.split_at(rest.find(&close).map_or(rest.len(), |at| at + close.len()));
            adapted.extend([text, body]);
            rest = after;
        } else if text.starts_with(['"', '\'']) {
            adapted.push_str(&known_escapes(text));
        } else if text.starts_with('=') && uses_pairs {
            adapted.push_str("= __ordered()");
        } else {
            adapted.push_str(text);
        }
    }
    adapted + rest
}

fn known_escapes(string: &str) -> Cow<'_, str> {
    ESCAPE.replace_all(string, |escape: &Captures| {
        let known = "abfnrtv\\\"'\n\r0123456789".contains(&escape[1]);
        escape[usize::from(!known)].to_owned()
    })
}

/// Puts the two commonest errors, a missing field and a nil argument, in gopher-lua's words,
/// because people search for those and alert on them. Others keep Lua's.
pub(super) fn reword(message: String, source: &str) -> String {
    let reworded = INDEX_ERROR.captures(&message).and_then(|error| {
        let (_, [place, line, name, kind]) = error.extract();
        let line = source
            .lines()
            .nth(line.parse::<usize>().ok()?.checked_sub(1)?)?;
        let key = line
            .match_indices(name)
            .find_map(|(at, _)| key_at(&line[at + name.len()..]))?;
        Some(format!(
            "{place}attempt to index a non-table object({kind}) with key '{key}'"
        ))
    });
    reworded.unwrap_or_else(|| ARGUMENT_ERROR.replace(&message, "$1$2").into_owned())
}

/// The key in `.key`, `:key`, `["key"]` or `[1]`.
fn key_at(text: &str) -> Option<&str> {
    let key = match text.strip_prefix('[') {
        Some(inside) => inside.split(']').next()?.trim_matches(['"', '\'', ' ']),
        None => {
            let name = text.strip_prefix(['.', ':'])?;
            name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                .next()?
        }
    };
    (!key.is_empty()).then_some(key)
}
