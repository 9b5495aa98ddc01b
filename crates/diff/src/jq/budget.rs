//! The limits of one jq run, and the native filters that enforce them.

use std::cell::Cell;
use std::iter::once;
use std::time::{Duration, Instant};

use jaq_core::data::HasLut;
use jaq_core::native::{Fun, bome, v};
use jaq_core::{Ctx, DataT, Error, Exn, Lut, Native, ValX};
use jaq_json::{Num, Val};

/// The weight of any one value that an expression builds.
const MAX_VALUE_BYTES: usize = 4 << 20;
/// The weight of all of them, and of the steps taken.
const MAX_TOTAL_BYTES: usize = 128 << 20;
const STEP_BYTES: usize = 16;
/// A quarter of the smallest stack that we run on.
const MAX_STACK_BYTES: usize = 512 << 10;
/// The nesting of a value, and the length of a path.
const MAX_DEPTH: usize = 256;
/// The size of what is searched times the size of what is sought. No clock can stop a search.
const MAX_SEARCH: usize = 1 << 28;

pub(super) struct Budget {
    started: Instant,
    timeout: Duration,
    stack_start: usize,
    spent: Cell<usize>,
}

impl Budget {
    pub fn new(timeout: Duration) -> Self {
        Self {
            started: Instant::now(),
            timeout,
            stack_start: stack_position(),
            spent: Cell::new(0),
        }
    }

    fn spend(&self, bytes: usize) -> bool {
        self.spent.set(self.spent.get().saturating_add(bytes));
        self.spent.get() <= MAX_TOTAL_BYTES
            && self.stack_start.abs_diff(stack_position()) <= MAX_STACK_BYTES
            && self.started.elapsed() <= self.timeout
    }
}

fn stack_position() -> usize {
    let marker = 0_u8;
    std::ptr::from_ref(std::hint::black_box(&marker)).addr()
}

/// Tells jaq what a run carries.
pub(super) struct Metered;

#[derive(Clone)]
pub(super) struct Run<'a> {
    pub lut: &'a Lut<Metered>,
    pub budget: &'a Budget,
}

impl DataT for Metered {
    type V<'a> = Val;
    type Data<'a> = Run<'a>;
}

impl<'a> HasLut<'a, Metered> for Run<'a> {
    fn lut(&self) -> &'a Lut<Metered> {
        self.lut
    }
}

/// Passes `value` on if `cost` can be paid. Otherwise it halts, which `try` cannot catch.
fn charge<'a, T>(context: &Ctx<'a, Metered>, cost: Option<usize>, value: T) -> ValX<'a, T, Val> {
    match cost {
        Some(bytes) if context.data().budget.spend(bytes) => Ok(value),
        _ => Err(Exn::halt(1)),
    }
}

/// The bytes that a value would take if it shared nothing. `None` beyond the limits.
fn weight(value: &Val) -> Option<usize> {
    fn add(value: &Val, depth: usize, sum: &mut usize) -> Option<()> {
        *sum += size_of::<Val>();
        let depth = depth.checked_sub(1).filter(|_| *sum <= MAX_VALUE_BYTES)?;
        match value {
            Val::TStr(text) | Val::BStr(text) => *sum += text.len(),
            Val::Num(Num::BigInt(number)) if number.bits() > 1024 => return None,
            Val::Arr(items) => items.iter().try_for_each(|item| add(item, depth, sum))?,
            Val::Obj(map) => map
                .iter()
                .flat_map(<[_; 2]>::from)
                .try_for_each(|part| add(part, depth, sum))?,
            Val::Null | Val::Bool(_) | Val::Num(_) => {}
        }
        Some(())
    }
    let mut sum = 0;
    add(value, MAX_DEPTH, &mut sum)?;
    (sum <= MAX_VALUE_BYTES).then_some(sum)
}

/// `"text" * n` allocates in one step, so it is weighed beforehand.
fn product_weight(left: &Val, right: &Val) -> Option<usize> {
    match (left, right) {
        (Val::TStr(text), Val::Num(times)) | (Val::Num(times), Val::TStr(text)) => {
            let bytes = text.len().checked_mul(times.as_isize()?.unsigned_abs())?;
            (bytes <= MAX_VALUE_BYTES).then_some(bytes)
        }
        _ => Some(0),
    }
}

fn search_is_affordable(haystack: &Val, needle: &Val) -> Option<usize> {
    // In a regular expression, `{n}` multiplies the work.
    let text = needle.to_string();
    let counts = text.split('{').skip(1).filter_map(|rest| {
        let bounds = rest.split('}').next()?.split(',');
        bounds
            .filter_map(|bound| bound.trim().parse::<usize>().ok())
            .max()
    });
    let needle = counts.fold(weight(needle)?, |size, count| {
        size.saturating_mul(count.max(1))
    });
    (weight(haystack)?.checked_mul(needle.max(256))? <= MAX_SEARCH).then_some(0)
}

/// The filters that [`super::instrument`] and `guards.jq` call.
pub(super) fn natives() -> [Fun<Metered>; 6] {
    let step =
        Native::new(|(context, value)| Box::new(once(charge(&context, Some(STEP_BYTES), value))))
            .with_paths(|(context, (value, path))| {
                let cost = path.iter().nth(MAX_DEPTH).is_none().then_some(STEP_BYTES);
                Box::new(once(charge(&context, cost, (value, path))))
            })
            .with_update(|(context, value), update| {
                match charge(&context, Some(STEP_BYTES), value) {
                    Ok(value) => update(value),
                    halt => Box::new(once(halt)),
                }
            });
    let weigh =
        Native::new(|(context, value)| Box::new(once(charge(&context, weight(&value), value))))
            .with_paths(|(_, found)| Box::new(once(Ok(found))))
            .with_update(|(_, value), update| update(value));
    let multiply = Native::new(|(mut context, _): (Ctx<Metered>, _)| {
        let (right, left) = (context.pop_var(), context.pop_var());
        let paid = charge(&context, product_weight(&left, &right), ());
        Box::new(once(paid.and_then(|()| Ok((left * right)?))))
    });
    let search = Native::new(|(mut context, value): (Ctx<Metered>, _)| {
        let cost = search_is_affordable(&value, &context.pop_var());
        Box::new(once(charge(&context, cost, value)))
    });
    // Indexing by a list is a search too.
    let index = Native::new(|(context, value)| {
        let cost = (!matches!(value, Val::Arr(_))).then_some(0);
        Box::new(once(charge(&context, cost, value)))
    });
    // jaq's own parser has no limit on nesting.
    let from_json = Native::<Metered>::new(|(_, value)| {
        bome(match &value {
            Val::TStr(text) => serde_json::from_slice(text).map_err(Error::str),
            _ => Err(Error::typ(value, "string")),
        })
    });
    [
        ("_step", v(0), step),
        ("_weigh", v(0), weigh),
        ("_multiply", v(2), multiply),
        ("_search", v(1), search),
        ("_index", v(0), index),
        ("fromjson", v(0), from_json),
    ]
}
