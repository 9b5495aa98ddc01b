//! Rewrites a jq program so that it pays for its steps and for the values it builds.
//!
//! jaq has no limits of its own, and a thread cannot be stopped from outside.

use std::collections::HashSet;
use std::mem::take;

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Def, Pattern, Term};
use jaq_core::ops::Math;
use jaq_core::path::Part;

use super::JqError;

/// The nesting of an expression, where each `|` or `,` adds a level.
const MAX_NESTING: usize = 200;

pub(super) struct Instrument<'a, 's> {
    /// The names of native filters, any of which may build a value.
    natives: &'a HashSet<&'static str>,
    /// The user's definitions that we are inside of. jaq's library may recurse.
    enclosing: Option<Vec<(&'s str, usize)>>,
    nesting: usize,
}

impl<'a, 's> Instrument<'a, 's> {
    pub fn library(natives: &'a HashSet<&'static str>) -> Self {
        Self {
            natives,
            enclosing: None,
            nesting: 0,
        }
    }

    pub fn expression(natives: &'a HashSet<&'static str>) -> Self {
        Self {
            natives,
            enclosing: Some(Vec::new()),
            nesting: 0,
        }
    }

    pub fn definition(&mut self, definition: &mut Def<&'s str>) -> Result<(), JqError> {
        if let Some(enclosing) = &mut self.enclosing {
            enclosing.push((definition.name, definition.args.len()));
        }
        self.term(&mut definition.body)?;
        self.enclosing.as_mut().map(Vec::pop);
        Ok(())
    }

    fn term(&mut self, term: &mut Term<&'s str>) -> Result<(), JqError> {
        self.nesting += 1;
        if self.nesting > MAX_NESTING {
            return Err(JqError::TooDeep(MAX_NESTING));
        }
        self.parts(term)?;
        self.nesting -= 1;
        *term = match take(term) {
            Term::BinOp(left, BinaryOp::Math(Math::Mul), right) => {
                weighed(Term::Call("_multiply", vec![*left, *right]))
            }
            Term::BinOp(_, BinaryOp::UpdateMath(Math::Mul), _) => {
                return Err(JqError::Unsupported("`*=`"));
            }
            term if self.builds(&term) => weighed(term),
            term @ (Term::Id | Term::Num(_) | Term::Str(..) | Term::Var(_)) => term,
            term @ (Term::Path(..) | Term::Recurse) => pipe(term, call("_step")),
            // The step comes first so that a call in tail position stays there.
            term => pipe(call("_step"), term),
        };
        Ok(())
    }

    fn builds(&self, term: &Term<&str>) -> bool {
        use BinaryOp::{Assign, Math, Update, UpdateAlt, UpdateMath};
        match term {
            Term::Arr(_) | Term::Obj(_) => true,
            Term::BinOp(_, Assign | Math(_) | Update | UpdateAlt | UpdateMath(_), _) => true,
            Term::Str(_, parts) => parts.iter().any(|part| matches!(part, StrPart::Term(_))),
            Term::Call(name, _) => self.natives.contains(name),
            _ => false,
        }
    }

    fn parts(&mut self, term: &mut Term<&'s str>) -> Result<(), JqError> {
        match term {
            Term::Id
            | Term::Recurse
            | Term::Num(_)
            | Term::Var(_)
            | Term::Break(_)
            | Term::Arr(None) => Ok(()),
            Term::Arr(Some(inner)) | Term::Neg(inner) | Term::Label(_, inner) => self.term(inner),
            Term::Str(_, parts) => self.all(parts.iter_mut().filter_map(|part| match part {
                StrPart::Term(term) => Some(term),
                StrPart::Str(_) | StrPart::Char(_) => None,
            })),
            Term::Obj(entries) => entries.iter_mut().try_for_each(|(key, value)| {
                self.term(key)?;
                self.all(value)
            }),
            Term::BinOp(left, operator, right) => {
                if let BinaryOp::Pipe(Some(pattern)) = operator {
                    self.pattern(pattern)?;
                }
                self.all([&mut **left, right])
            }
            Term::Fold(_, source, pattern, arguments) => {
                self.pattern(pattern)?;
                self.all(arguments.iter_mut().chain([&mut **source]))
            }
            Term::TryCatch(body, handler) => {
                self.all(handler.as_deref_mut().into_iter().chain([&mut **body]))
            }
            Term::IfThenElse(branches, otherwise) => {
                let branches = branches.iter_mut().flat_map(|(test, then)| [test, then]);
                self.all(branches.chain(otherwise.as_deref_mut()))
            }
            Term::Def(definitions, body) => {
                definitions
                    .iter_mut()
                    .try_for_each(|definition| self.definition(definition))?;
                self.term(body)
            }
            Term::Call(name, arguments) => {
                let signature = (*name, arguments.len());
                match &self.enclosing {
                    Some(_) if name.starts_with('_') => Err(JqError::Undefined((*name).into())),
                    Some(open) if open.contains(&signature) => {
                        Err(JqError::Unsupported("a recursive `def`"))
                    }
                    _ => self.all(arguments),
                }
            }
            Term::Path(start, path) => {
                self.term(start)?;
                path.0.iter_mut().try_for_each(|(part, _)| match part {
                    Part::Index(index) => self.index(index),
                    Part::Range(from, to) => self.all(from.iter_mut().chain(to)),
                })
            }
        }
    }

    fn all<'t>(
        &mut self,
        terms: impl IntoIterator<Item = &'t mut Term<&'s str>>,
    ) -> Result<(), JqError>
    where
        's: 't,
    {
        terms.into_iter().try_for_each(|term| self.term(term))
    }

    fn index(&mut self, index: &mut Term<&'s str>) -> Result<(), JqError> {
        self.term(index)?;
        if !matches!(index, Term::Num(_) | Term::Str(..)) {
            *index = pipe(take(index), call("_index"));
        }
        Ok(())
    }

    fn pattern(&mut self, pattern: &mut Pattern<&'s str>) -> Result<(), JqError> {
        match pattern {
            Pattern::Var(_) => Ok(()),
            Pattern::Arr(items) => items.iter_mut().try_for_each(|item| self.pattern(item)),
            Pattern::Obj(entries) => entries.iter_mut().try_for_each(|(key, value)| {
                self.index(key)?;
                self.pattern(value)
            }),
        }
    }
}

fn call(name: &str) -> Term<&str> {
    Term::Call(name, Vec::new())
}

fn pipe<'s>(left: Term<&'s str>, right: Term<&'s str>) -> Term<&'s str> {
    Term::BinOp(left.into(), BinaryOp::Pipe(None), right.into())
}

fn weighed(term: Term<&str>) -> Term<&str> {
    pipe(pipe(call("_step"), term), call("_weigh"))
}
