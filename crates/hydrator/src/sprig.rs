//! The functions of the Sprig library that commit messages are written with.

use base64::prelude::*;
use gotmpl::{Template, TemplateError, Value};
use regex::Regex;

use crate::template::MAX_BYTES;

type Evaluated<T = Value> = Result<T, TemplateError>;

/// The name, the number of arguments unless any will do, and the function.
type Function = (&'static str, Option<usize>, fn(Args<'_>) -> Evaluated);

const FUNCTIONS: &[Function] = &[
    ("lower", Some(1), |a| text(a.text(0)?.to_lowercase())),
    ("upper", Some(1), |a| text(a.text(0)?.to_uppercase())),
    ("trim", Some(1), |a| text(a.text(0)?.trim())),
    ("trimAll", Some(2), |a| {
        text(
            a.text(1)?
                .trim_matches(&*Vec::from_iter(a.text(0)?.chars())),
        )
    }),
    ("trimPrefix", Some(2), |a| {
        text(a.text(1)?.strip_prefix(a.text(0)?).unwrap_or(a.text(1)?))
    }),
    ("trimSuffix", Some(2), |a| {
        text(a.text(1)?.strip_suffix(a.text(0)?).unwrap_or(a.text(1)?))
    }),
    ("nospace", Some(1), |a| {
        text(String::from_iter(a.text(0)?.split_whitespace()))
    }),
    ("trunc", Some(2), truncate),
    ("substr", Some(3), |a| {
        let end = usize::try_from(a.number(1)?).unwrap_or(usize::MAX);
        text(bytes(
            a.text(2)?,
            usize::try_from(a.number(0)?).unwrap_or(0),
            end,
        ))
    }),
    ("abbrev", Some(2), |a| match (a.count(0)?, a.text(1)?) {
        (width @ 4.., long) if long.len() > width => {
            text(format!("{}...", bytes(long, 0, width - 3)))
        }
        (_, short) => text(short),
    }),
    ("replace", Some(3), |a| {
        fits(a.text(2)?.matches(a.text(0)?).count(), a.text(1)?.len())?;
        text(a.text(2)?.replace(a.text(0)?, a.text(1)?))
    }),
    ("repeat", Some(2), |a| {
        fits(a.count(0)?, a.text(1)?.len())?;
        text(a.text(1)?.repeat(a.count(0)?))
    }),
    ("indent", Some(2), |a| text(indent(a)?)),
    ("nindent", Some(2), |a| text(format!("\n{}", indent(a)?))),
    ("contains", Some(2), |a| {
        Ok(Value::Bool(a.text(1)?.contains(a.text(0)?)))
    }),
    ("hasPrefix", Some(2), |a| {
        Ok(Value::Bool(a.text(1)?.starts_with(a.text(0)?)))
    }),
    ("hasSuffix", Some(2), |a| {
        Ok(Value::Bool(a.text(1)?.ends_with(a.text(0)?)))
    }),
    ("cat", None, |a| text(printed(a.0, |it| it).join(" "))),
    ("quote", None, |a| {
        text(printed(a.0, |it| serde_json::Value::from(it).to_string()).join(" "))
    }),
    ("squote", None, |a| {
        text(printed(a.0, |it| format!("'{it}'")).join(" "))
    }),
    ("toString", Some(1), |a| text(a.value(0).to_string())),
    ("b64enc", Some(1), |a| {
        text(BASE64_STANDARD.encode(a.text(0)?))
    }),
    ("base", Some(1), |a| {
        match (a.text(0)?, a.text(0)?.rsplit('/').find(|it| !it.is_empty())) {
            ("", _) => text("."),
            (_, last) => text(last.unwrap_or("/")),
        }
    }),
    ("splitList", Some(2), |a| {
        let separator = a.text(0)?;
        let parts = a
            .text(1)?
            .split(separator)
            .filter(|it| !(separator.is_empty() && it.is_empty()));
        parts.map(text).collect::<Evaluated<_>>().map(Value::List)
    }),
    ("join", Some(2), |a| {
        let items = match a.value(1) {
            Value::List(items) => &items[..],
            one => std::slice::from_ref(one),
        };
        fits(items.len(), a.text(0)?.len())?;
        text(printed(items, |it| it).join(a.text(0)?))
    }),
    ("list", None, |a| Ok(Value::List(a.0.into()))),
    ("first", Some(1), |a| {
        Ok(a.list(0)?.first().cloned().unwrap_or(Value::Nil))
    }),
    ("last", Some(1), |a| {
        Ok(a.list(0)?.last().cloned().unwrap_or(Value::Nil))
    }),
    ("default", None, |a| {
        Ok(a.value(usize::from(a.value(1).is_truthy())).clone())
    }),
    ("empty", Some(1), |a| {
        Ok(Value::Bool(!a.value(0).is_truthy()))
    }),
    ("coalesce", None, |a| {
        Ok(a.0
            .iter()
            .find(|it| it.is_truthy())
            .cloned()
            .unwrap_or(Value::Nil))
    }),
    ("ternary", Some(3), |a| {
        Ok(a.value(usize::from(!a.value(2).is_truthy())).clone())
    }),
    ("hasKey", Some(2), |a| {
        let key = a.text(1)?;
        Ok(Value::Bool(
            matches!(a.value(0), Value::Map(map) if map.contains_key(key)),
        ))
    }),
    ("regexMatch", Some(2), |a| {
        Ok(Value::Bool(a.regex(0)?.is_match(a.text(1)?)))
    }),
    ("regexFind", Some(2), |a| {
        text(a.regex(0)?.find(a.text(1)?).map_or("", |it| it.as_str()))
    }),
    ("regexReplaceAll", Some(3), |a| {
        fits(a.regex(0)?.find_iter(a.text(1)?).count(), a.text(2)?.len())?;
        text(a.regex(0)?.replace_all(a.text(1)?, a.text(2)?))
    }),
];

pub(crate) fn install(template: Template) -> Template {
    FUNCTIONS
        .iter()
        .fold(template, |template, &(name, count, function)| {
            template.func(name, move |args| match count {
                Some(expected) if expected != args.len() => Err(TemplateError::ArgCount {
                    name: name.into(),
                    expected,
                    got: args.len(),
                }),
                _ => function(Args(args)),
            })
        })
}

#[derive(Clone, Copy)]
struct Args<'a>(&'a [Value]);

impl<'a> Args<'a> {
    fn value(self, index: usize) -> &'a Value {
        self.0.get(index).unwrap_or(&Value::Nil)
    }

    fn text(self, index: usize) -> Evaluated<&'a str> {
        self.value(index)
            .as_str()
            .ok_or_else(|| self.mismatch(index, "string"))
    }

    fn number(self, index: usize) -> Evaluated<i64> {
        self.value(index)
            .as_int()
            .ok_or_else(|| self.mismatch(index, "int"))
    }

    fn count(self, index: usize) -> Evaluated<usize> {
        usize::try_from(self.number(index)?).map_err(|_| self.mismatch(index, "a number from 0"))
    }

    fn list(self, index: usize) -> Evaluated<&'a [Value]> {
        match self.value(index) {
            Value::List(items) => Ok(items),
            _ => Err(self.mismatch(index, "list")),
        }
    }

    fn regex(self, index: usize) -> Evaluated<Regex> {
        Regex::new(self.text(index)?).map_err(|error| TemplateError::Exec(error.to_string()))
    }

    fn mismatch(self, index: usize, expected: &'static str) -> TemplateError {
        TemplateError::TypeMismatch {
            expected,
            got: self.value(index).type_name(),
        }
    }
}

fn text(text: impl AsRef<str>) -> Evaluated {
    fits(1, text.as_ref().len())?;
    Ok(Value::String(text.as_ref().into()))
}

/// Refuses a text before its memory is taken.
fn fits(pieces: usize, bytes_each: usize) -> Evaluated<()> {
    match pieces.saturating_mul(bytes_each) <= MAX_BYTES {
        true => Ok(()),
        false => Err(TemplateError::Write),
    }
}

fn printed(values: &[Value], wrap: fn(String) -> String) -> Vec<String> {
    let present = values.iter().filter(|it| !matches!(it, Value::Nil));
    present.map(|it| wrap(it.to_string())).collect()
}

/// Go counts bytes. A character that it would cut in two is left out.
fn bytes(whole: &str, start: usize, end: usize) -> &str {
    let range = whole.ceil_char_boundary(start)..whole.floor_char_boundary(end);
    whole.get(range).unwrap_or_default()
}

/// A negative length keeps the end.
fn truncate(args: Args<'_>) -> Evaluated {
    let (length, whole) = (args.number(0)?, args.text(1)?);
    let kept = usize::try_from(length.unsigned_abs()).unwrap_or(usize::MAX);
    text(match length < 0 {
        true => bytes(whole, whole.len().saturating_sub(kept), whole.len()),
        false => bytes(whole, 0, kept),
    })
}

fn indent(args: Args<'_>) -> Evaluated<String> {
    let (width, lines) = (args.count(0)?, args.text(1)?.split('\n'));
    fits(lines.clone().count(), width)?;
    let margin = " ".repeat(width);
    Ok(Vec::from_iter(lines.map(|line| format!("{margin}{line}"))).join("\n"))
}
