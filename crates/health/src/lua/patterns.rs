//! Keeping Lua's pattern matching within the time limit.
//!
//! It backtracks, so `.-.-.-.-x` takes years on a long message, and it runs in C, where nothing
//! can interrupt it. A match that could be slow is therefore rehearsed here, against the clock.

use std::time::Instant;

/// A search with at most this many ways to backtrack needs no rehearsal.
const CHEAP: usize = 1 << 22;
/// Lua gives up by itself at this depth.
const MAX_REPEATS: usize = 200;
const STEPS_BETWEEN_CHECKS: u32 = 1 << 14;

enum Item<'a> {
    Once(&'a [u8]),
    /// A class, how often it may repeat at most, and whether fewer is tried first.
    Repeat(&'a [u8], usize, bool),
    Balanced(u8, u8),
    Frontier(&'a [u8]),
    End,
}

struct OutOfTime;

struct Rehearsal<'a> {
    subject: &'a [u8],
    deadline: Instant,
    steps: u32,
}

/// Whether searching `subject` ends before `deadline`: for the first match, or for `every` one.
pub(super) fn ends_in_time(subject: &[u8], pattern: &[u8], every: bool, deadline: Instant) -> bool {
    let marks = pattern
        .iter()
        .filter(|byte| b"*+-?%".contains(byte))
        .count();
    if (subject.len() + 2)
        .saturating_pow(marks.min(64) as u32 + 1)
        .saturating_mul(pattern.len())
        <= CHEAP
    {
        return true;
    }
    let anchored = pattern.strip_prefix(b"^");
    let items = parse(anchored.unwrap_or(pattern));
    let mut rehearsal = Rehearsal {
        subject,
        deadline,
        steps: 0,
    };
    let mut start = 0;
    while start <= subject.len() {
        match rehearsal.end_of_match(&items, start, 0) {
            Err(OutOfTime) => return false,
            Ok(end) if anchored.is_some() || end.is_some() && !every => break,
            Ok(end) => start = end.unwrap_or(0).max(start + 1),
        }
    }
    true
}

impl Rehearsal<'_> {
    fn end_of_match(
        &mut self,
        items: &[Item<'_>],
        mut at: usize,
        depth: usize,
    ) -> Result<Option<usize>, OutOfTime> {
        for (index, item) in items.iter().enumerate() {
            self.step()?;
            let rest = &self.subject[at..];
            let next = rest.first().copied();
            at += match *item {
                Item::Once(class) if next.is_some_and(|byte| is_in(class, byte)) => 1,
                Item::End if rest.is_empty() => 0,
                Item::Frontier(class)
                    if is_in(class, next.unwrap_or(0))
                        && !is_in(class, *self.subject[..at].last().unwrap_or(&0)) =>
                {
                    0
                }
                Item::Balanced(open, close) if next == Some(open) => {
                    match self.balanced(rest, open, close)? {
                        Some(length) => length,
                        None => return Ok(None),
                    }
                }
                Item::Repeat(..) if depth > MAX_REPEATS => return Ok(Some(self.subject.len())),
                Item::Repeat(class, most, lazy) => {
                    let mut run = 0;
                    let mut fitting = rest
                        .iter()
                        .take(most)
                        .take_while(|byte| is_in(class, **byte));
                    while !lazy && fitting.next().is_some() {
                        self.step()?;
                        run += 1;
                    }
                    loop {
                        if let Some(end) =
                            self.end_of_match(&items[index + 1..], at + run, depth + 1)?
                        {
                            return Ok(Some(end));
                        }
                        match lazy {
                            true if fitting.next().is_some() => run += 1,
                            false if run > 0 => run -= 1,
                            _ => return Ok(None),
                        }
                    }
                }
                _ => return Ok(None),
            };
        }
        Ok(Some(at))
    }

    fn balanced(&mut self, text: &[u8], open: u8, close: u8) -> Result<Option<usize>, OutOfTime> {
        let mut depth = 1usize;
        for (index, &byte) in text.iter().enumerate().skip(1) {
            self.step()?;
            depth = if byte == close {
                depth - 1
            } else {
                depth + usize::from(byte == open)
            };
            if depth == 0 {
                return Ok(Some(index + 1));
            }
        }
        Ok(None)
    }

    fn step(&mut self) -> Result<(), OutOfTime> {
        self.steps = (self.steps + 1) % STEPS_BETWEEN_CHECKS;
        match self.steps == 0 && Instant::now() >= self.deadline {
            true => Err(OutOfTime),
            false => Ok(()),
        }
    }
}

/// Captures are not followed, so a back-reference is taken at its worst: it never matches.
fn parse(mut pattern: &[u8]) -> Vec<Item<'_>> {
    let mut items = Vec::new();
    loop {
        pattern = match pattern {
            [] => return items,
            [b'(' | b')', rest @ ..] => rest,
            [b'$'] => {
                items.push(Item::End);
                &[]
            }
            [b'%', b'b', open, close, rest @ ..] => {
                items.push(Item::Balanced(*open, *close));
                rest
            }
            [b'%', b'f', rest @ ..] => {
                let (class, rest) = split_class(rest);
                items.push(Item::Frontier(class));
                rest
            }
            [b'%', b'1'..=b'9', rest @ ..] => {
                items.push(Item::Once(&[]));
                rest
            }
            _ => {
                let (class, rest) = split_class(pattern);
                let mark = rest.first().filter(|mark| b"*+-?".contains(mark));
                if matches!(mark, None | Some(b'+')) {
                    items.push(Item::Once(class));
                }
                items.extend(mark.map(|&mark| {
                    Item::Repeat(
                        class,
                        if mark == b'?' { 1 } else { usize::MAX },
                        mark == b'-',
                    )
                }));
                &rest[usize::from(mark.is_some())..]
            }
        };
    }
}

/// The leading `x`, `%x` or `[...]`, and what follows it.
fn split_class(pattern: &[u8]) -> (&[u8], &[u8]) {
    let length = match pattern {
        [b'%', ..] => 2,
        [b'[', rest @ ..] => {
            let mut end = 1 + usize::from(rest.starts_with(b"^"));
            loop {
                end += if pattern.get(end) == Some(&b'%') {
                    2
                } else {
                    1
                };
                if pattern.get(end).is_none_or(|byte| *byte == b']') {
                    break end + 1;
                }
            }
        }
        _ => 1,
    };
    pattern.split_at(length.min(pattern.len()))
}

fn is_in(class: &[u8], byte: u8) -> bool {
    match class {
        [b'.'] => true,
        [b'%', name] => is_in_named(*name, byte),
        [b'[', b'^', set @ .., b']'] => !is_in_set(set, byte),
        [b'[', set @ .., b']'] => is_in_set(set, byte),
        _ => class == [byte],
    }
}

fn is_in_set(mut set: &[u8], byte: u8) -> bool {
    loop {
        let (found, rest) = match set {
            [] => return false,
            [b'%', name, rest @ ..] => (is_in_named(*name, byte), rest),
            [low, b'-', high, rest @ ..] => ((*low..=*high).contains(&byte), rest),
            [one, rest @ ..] => (*one == byte, rest),
        };
        if found {
            return true;
        }
        set = rest;
    }
}

fn is_in_named(name: u8, byte: u8) -> bool {
    let found = match name.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'g' => byte.is_ascii_graphic(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => byte.is_ascii_whitespace() || byte == 0x0b,
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return name == byte,
    };
    found != name.is_ascii_uppercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rehearsal_matches_what_lua_matches() {
        let lua = mlua::Lua::new();
        let find: mlua::Function = lua.load("string.find").eval().unwrap();
        let subject = "a-1 (b (c)) Z]9 end";
        for pattern in [
            "a",
            "b",
            ".-%d",
            ".*%d",
            "[%l-]+%d?%s",
            "[^]]*]",
            "(.-)%b()",
            ".-%f[%u]%u",
            "%S+ %W",
            ".+end$",
            ".+en$",
            "[a-c]%--1",
        ] {
            let (_, expected): (Option<usize>, Option<usize>) =
                find.call((subject, format!("^{pattern}"))).unwrap();
            let mut rehearsal = Rehearsal {
                subject: subject.as_bytes(),
                deadline: Instant::now(),
                steps: 0,
            };
            let end = rehearsal.end_of_match(&parse(pattern.as_bytes()), 0, 0);
            assert_eq!(end.ok(), Some(expected), "{pattern}");
        }
    }
}
