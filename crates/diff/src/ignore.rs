//! One rule of `ignoreDifferences` or `ignoreResourceUpdates`, compiled.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tiphys_argocd::{Glob, IgnoreDifferences, IgnoreFields};
use tiphys_object::{GroupKind, Manifest};

use crate::jq::{Jq, JqError};
use crate::pointer::Pointer;

/// Beyond this many distinct expressions, compiling starts afresh.
const MAX_REMEMBERED_EXPRESSIONS: usize = 1024;

/// One of the `jqPathExpressions` cannot be compiled.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the jq path expression {expression:?} is refused: {reason}")]
pub struct BadExpression {
    expression: String,
    reason: JqError,
}

/// Which objects a rule is for.
pub(crate) struct Selector {
    group: Glob,
    kind: Glob,
    name: String,
    namespace: String,
}

impl Selector {
    pub fn matches(&self, object: &Value) -> bool {
        self.kind.matches(object.kind())
            && self.group.matches(object.group())
            && (self.name.is_empty() || self.name == object.name())
            && (self.namespace.is_empty() || self.namespace == object.namespace())
    }
}

pub(crate) struct IgnoreRule {
    pub selector: Selector,
    pointers: Vec<Pointer>,
    expressions: Vec<Arc<Jq>>,
}

impl IgnoreRule {
    pub fn of_application(rule: &IgnoreDifferences) -> Result<Self, BadExpression> {
        let selector = Selector {
            group: Glob::new(&rule.group),
            kind: Glob::new(&rule.kind),
            name: rule.name.clone(),
            namespace: rule.namespace.clone(),
        };
        Self::new(selector, &rule.json_pointers, &rule.jq_path_expressions)
    }

    /// `kinds` is a key of `resource.customizations`.
    pub fn of_settings(kinds: &str, fields: &IgnoreFields) -> Result<Self, BadExpression> {
        let (group, kind) = split_kinds(kinds);
        let selector = Selector {
            group: Glob::new(group),
            kind: Glob::new(kind),
            name: String::new(),
            namespace: String::new(),
        };
        Self::new(selector, &fields.json_pointers, &fields.jq_path_expressions)
    }

    fn new(
        selector: Selector,
        pointers: &[String],
        expressions: &[String],
    ) -> Result<Self, BadExpression> {
        Ok(Self {
            selector,
            pointers: pointers.iter().map(|text| Pointer::new(text)).collect(),
            expressions: expressions
                .iter()
                .map(|text| compile(text))
                .collect::<Result<_, _>>()?,
        })
    }

    pub fn may_run_jq_on(&self, kind: &GroupKind) -> bool {
        !self.expressions.is_empty()
            && self.selector.kind.matches(&kind.kind)
            && self.selector.group.matches(&kind.group)
    }

    pub fn removes_nothing(&self) -> bool {
        self.pointers.is_empty() && self.expressions.is_empty()
    }
}

/// The group and the kind in a key of `resource.customizations`.
pub(crate) fn split_kinds(kinds: &str) -> (&str, &str) {
    kinds.split_once('/').unwrap_or(("", kinds))
}

/// Rules are chosen first, because one may remove the name by which another selects.
pub(crate) fn remove_ignored<'a>(
    object: &mut Value,
    rules: impl Iterator<Item = &'a IgnoreRule>,
    jq_timeout: Duration,
) {
    let chosen: Vec<_> = rules.filter(|rule| rule.selector.matches(object)).collect();
    for rule in chosen {
        for pointer in &rule.pointers {
            pointer.remove_from(object);
        }
        for expression in &rule.expressions {
            expression.remove_from(object, jq_timeout);
        }
    }
}

/// Many Applications share few expressions, and each is looked at on every refresh.
fn compile(expression: &str) -> Result<Arc<Jq>, BadExpression> {
    static COMPILED: LazyLock<Mutex<HashMap<String, Arc<Jq>>>> = LazyLock::new(Mutex::default);
    if let Some(known) = COMPILED.lock().get(expression) {
        return Ok(known.clone());
    }
    let compiled = Arc::new(Jq::compile(expression).map_err(|reason| BadExpression {
        expression: expression.chars().take(200).collect(),
        reason,
    })?);
    let mut remembered = COMPILED.lock();
    if remembered.len() >= MAX_REMEMBERED_EXPRESSIONS {
        remembered.clear();
    }
    remembered.insert(expression.into(), compiled.clone());
    Ok(compiled)
}
