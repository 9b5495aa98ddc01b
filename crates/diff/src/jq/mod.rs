//! `jqPathExpressions`: removes what a jq expression points at, within limits and with no access to
//! the environment, files or logs.

mod budget;
mod instrument;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{Def, Term};
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::native::Fun;
use jaq_core::path::Part;
use jaq_core::{Compiler, Ctx, Filter, Vars};
use jaq_json::Val;
use serde::Deserialize;
use serde_json::Value;
use tiphys_object::{Manifest, Str};

use budget::{Budget, Metered, Run};
use instrument::Instrument;

use crate::pointer::place_in;

const MAX_EXPRESSION_BYTES: usize = 4096;
/// jaq's parser recurses once for each bracket. Only the pages that it touches take memory.
const PARSER_STACK_BYTES: usize = 128 << 20;

/// Native filters that reach outside the object, or whose work no step limits.
const WITHHELD: [&str; 10] = [
    "debug_empty",
    "env",
    "fromjson",
    "jn",
    "localtime",
    "now",
    "stderr_empty",
    "strflocaltime",
    "tobytes",
    "yn",
];
/// Native filters that `guards.jq` wraps.
const RENAMED: [(&str, &str); 7] = [
    ("contains", "_contains"),
    ("indices", "_indices"),
    ("ltrimstr", "_ltrimstr"),
    ("matches", "_matches"),
    ("rtrimstr", "_rtrimstr"),
    ("split_", "_split"),
    ("split_matches", "_split_matches"),
];

/// Why an expression is refused before it ever runs.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JqError {
    #[error("it is not valid jq")]
    Syntax,
    #[error("`{0}` is not defined")]
    Undefined(String),
    #[error("{0} is not supported")]
    Unsupported(&'static str),
    #[error("it is longer than {MAX_EXPRESSION_BYTES} bytes")]
    TooLong,
    #[error("it nests deeper than {0} levels")]
    TooDeep(usize),
    #[error("no thread could compile it")]
    NoThread,
}

pub(crate) struct Jq(Program);

enum Program {
    /// The commonest expression, `.a."b"`, needs no interpreter.
    Keys(Vec<Str>),
    Paths(Filter<Metered>),
}

impl Jq {
    pub fn compile(expression: &str) -> Result<Self, JqError> {
        if expression.len() > MAX_EXPRESSION_BYTES {
            return Err(JqError::TooLong);
        }
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES);
            let compiling = thread.spawn_scoped(scope, || compile(expression));
            compiling.ok().and_then(|compiling| compiling.join().ok())
        })
        .ok_or(JqError::NoThread)?
        .map(Self)
    }

    /// Like `del(EXPRESSION)`. A run that fails or meets a limit removes nothing.
    pub fn remove_from(&self, object: &mut Value, timeout: Duration) {
        match &self.0 {
            Program::Keys(keys) => {
                object.remove_at(&keys.iter().map(Str::as_str).collect::<Vec<_>>());
            }
            Program::Paths(filter) => {
                if let Some(doomed) = find(filter, object, timeout) {
                    doomed.remove_from(object);
                }
            }
        }
    }
}

fn compile(expression: &str) -> Result<Program, JqError> {
    let body = load::parse(expression, |parser| parser.term()).ok_or(JqError::Syntax)?;
    if let Some(keys) = plain_keys(&body) {
        return Ok(Program::Keys(keys));
    }
    let natives: Vec<_> = natives().collect();
    let names: HashSet<_> = natives.iter().map(|(name, ..)| *name).collect();
    let guards = load::parse(include_str!("guards.jq"), |parser| parser.defs());
    let library = jaq_core::defs().chain(guards.into_iter().flatten());
    let mut definitions: Vec<Def<&str>> = library
        .chain(jaq_std::defs())
        .chain(jaq_json::defs())
        .collect();
    for definition in &mut definitions {
        Instrument::library(&names).definition(definition)?;
    }
    let mut main = Def {
        name: "_expression",
        args: Vec::new(),
        body,
    };
    Instrument::expression(&names).definition(&mut main)?;
    definitions.push(main);

    let arena = Arena::default();
    let code = "path(_expression) | _weigh";
    let modules = Loader::new(definitions).load(&arena, File { code, path: () });
    let compiler = Compiler::default().with_funs(natives);
    let filter = compiler.compile(modules.map_err(|_| JqError::Syntax)?);
    filter.map(Program::Paths).map_err(|errors| {
        let mut undefined = errors.into_iter().flat_map(|(_, errors)| errors);
        undefined
            .next()
            .map_or(JqError::Syntax, |(name, _)| JqError::Undefined(name.into()))
    })
}

fn natives() -> impl Iterator<Item = Fun<Metered>> {
    let all = jaq_core::funs()
        .chain(jaq_std::funs())
        .chain(jaq_json::funs());
    let renamed = |name: &'static str| {
        RENAMED
            .iter()
            .find(|(from, _)| *from == name)
            .map_or(name, |(_, to)| to)
    };
    all.filter(|(name, ..)| !WITHHELD.contains(name))
        .map(move |(name, arguments, run)| (renamed(name), arguments, run))
        .chain(budget::natives())
}

fn plain_keys(term: &Term<&str>) -> Option<Vec<Str>> {
    let Term::Path(start, path) = term else {
        return None;
    };
    let key = |(part, _): &(Part<Term<&str>>, _)| match part {
        Part::Index(Term::Str(None, parts)) => match parts.as_slice() {
            [StrPart::Str(key)] => Some(Str::from(*key)),
            _ => None,
        },
        _ => None,
    };
    matches!(**start, Term::Id).then(|| path.0.iter().map(key).collect())?
}

fn find(filter: &Filter<Metered>, object: &Value, timeout: Duration) -> Option<Doomed> {
    let input = Val::deserialize(object).ok()?;
    let budget = Budget::new(timeout);
    let run = Run {
        lut: &filter.lut,
        budget: &budget,
    };
    let mut doomed = Doomed::default();
    for path in filter
        .id
        .run((Ctx::<Metered>::new(run, Vars::new([])), input))
    {
        if let Val::Arr(steps) = path.ok()? {
            doomed.mark(object, &steps);
        }
    }
    Some(doomed)
}

/// The parts of a value to remove. All are found first, so that no removal shifts another's index.
#[derive(Default)]
struct Doomed {
    whole: bool,
    keys: BTreeMap<String, Doomed>,
    items: BTreeMap<usize, Doomed>,
}

impl Doomed {
    fn mark(&mut self, value: &Value, steps: &[Val]) -> Option<()> {
        match (value, steps) {
            (_, []) => self.whole = true,
            (Value::Object(map), [Val::TStr(key), rest @ ..]) => {
                let (key, child) = map.get_key_value(str::from_utf8(key).ok()?)?;
                self.keys.entry(key.clone()).or_default().mark(child, rest);
            }
            (Value::Array(items), _) => self.mark_items(items, 0, steps)?,
            _ => {}
        }
        Some(())
    }

    /// `items` may be a slice of the list, which starts at `offset`.
    fn mark_items(&mut self, items: &[Value], offset: usize, steps: &[Val]) -> Option<()> {
        match steps {
            [] => (offset..offset + items.len())
                .for_each(|place| self.items.entry(place).or_default().whole = true),
            [Val::Num(index), rest @ ..] => {
                let place = place_in(items, index.as_isize()?)?;
                self.items
                    .entry(offset + place)
                    .or_default()
                    .mark(items.get(place)?, rest);
            }
            [Val::Obj(slice), rest @ ..] => {
                let bound = |name: &'static str| match slice.get(&Val::utf8_str(name))? {
                    Val::Num(index) => index.as_isize().map(|index| {
                        place_in(items, index).unwrap_or(if index < 0 { 0 } else { items.len() })
                    }),
                    _ => None,
                };
                let (start, end) = (
                    bound("start").unwrap_or(0),
                    bound("end").unwrap_or(items.len()),
                );
                self.mark_items(items.get(start..end)?, offset + start, rest);
            }
            _ => {}
        }
        Some(())
    }

    fn remove_from(&self, value: &mut Value) {
        let survives = |doomed: Option<&Self>, child: &mut Value| {
            doomed.is_none_or(|doomed| {
                doomed.remove_from(child);
                !doomed.whole
            })
        };
        match value {
            Value::Object(map) => map.retain(|key, child| survives(self.keys.get(key), child)),
            Value::Array(items) => {
                let mut places = 0..;
                items.retain_mut(|item| {
                    survives(places.next().and_then(|i| self.items.get(&i)), item)
                });
            }
            _ => {}
        }
    }
}
