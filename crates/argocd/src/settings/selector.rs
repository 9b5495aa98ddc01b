//! `globalProjects`: which projects inherit the rules of which.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct GlobalProject {
    pub project_name: String,
    pub label_selector: LabelSelector,
}

/// An empty one selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    match_labels: BTreeMap<String, String>,
    match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Expression")]
struct Requirement {
    key: String,
    /// `None` accepts any value.
    values: Option<Vec<String>>,
    is_negated: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Expression {
    key: String,
    operator: String,
    values: Vec<String>,
}

impl TryFrom<Expression> for Requirement {
    type Error = &'static str;

    fn try_from(expression: Expression) -> Result<Self, Self::Error> {
        let values = Some(expression.values).filter(|values| !values.is_empty());
        let is_negated = match (expression.operator.as_str(), &values) {
            ("In", Some(_)) | ("Exists", None) => false,
            ("NotIn", Some(_)) | ("DoesNotExist", None) => true,
            _ => {
                return Err(
                    "expected `In` or `NotIn` with values, or `Exists` or `DoesNotExist` without",
                );
            }
        };
        Ok(Self {
            key: expression.key,
            values,
            is_negated,
        })
    }
}

impl LabelSelector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        let is_met = |requirement: &Requirement| {
            let accepts = |value| (requirement.values.as_ref()).is_none_or(|it| it.contains(value));
            labels.get(&requirement.key).is_some_and(accepts) != requirement.is_negated
        };
        (self.match_labels.iter()).all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(is_met)
    }
}
