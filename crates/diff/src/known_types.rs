//! `knownTypeFields`: fields of a custom resource that take the normal form of a Kubernetes type.

use serde_json::Value;
use tiphys_argocd::Settings;
use tiphys_object::{GroupKind, Manifest, Str};

use crate::ignore::split_kinds;
use crate::schema::{Scalar, Type, builtin};
use crate::typed::{self, Form, Unknown};

pub(crate) struct KnownTypes(Vec<KnownField>);

struct KnownField {
    kind: GroupKind,
    path: Vec<Str>,
    of: Type,
}

impl KnownField {
    fn new(kinds: &str, path: &str, type_name: &str) -> Option<Self> {
        let (group, kind) = split_kinds(kinds);
        let of = match type_name {
            "core/Quantity" => Type::Scalar(Scalar::Quantity),
            "core/v1/ResourceList" => Type::map_of(Type::Scalar(Scalar::Quantity)),
            "meta/v1/Duration" => Type::Scalar(Scalar::Duration),
            name => builtin::named("v1", name.strip_prefix("core/v1/")?)?.clone(),
        };
        Some(Self {
            kind: GroupKind::new(group, kind),
            path: path.split('.').map(Str::from).collect(),
            of,
        })
    }
}

impl KnownTypes {
    pub fn new(settings: &Settings) -> Self {
        let mut fields = Vec::new();
        for (kinds, customized) in &settings.overrides {
            let known = customized.known_type_fields.iter();
            fields.extend(
                known.filter_map(|known| KnownField::new(kinds, &known.field, &known.type_name)),
            );
        }
        if !fields
            .iter()
            .any(|field| field.kind.is("argoproj.io", "Rollout"))
        {
            fields.extend(KnownField::new(
                "argoproj.io/Rollout",
                "spec.template.spec",
                "core/v1/PodSpec",
            ));
        }
        Self(fields)
    }

    /// Like stock, it stops at the first value that is not of its type.
    pub fn normalize(&self, object: &mut Value) {
        for field in &self.0 {
            if object.is_kind(&field.kind.group, &field.kind.kind)
                && !normalize_at(object, &field.path, &field.of)
            {
                return;
            }
        }
    }
}

fn normalize_at(value: &mut Value, path: &[Str], of: &Type) -> bool {
    match (value, path) {
        (Value::Array(items), _) => items
            .iter_mut()
            .filter(|item| item.is_object())
            .all(|item| normalize_at(item, path, of)),
        (value, [key, rest @ ..]) => value
            .get_mut(key.as_str())
            .is_none_or(|child| normalize_at(child, rest, of)),
        (value, []) => {
            let fits = typed::fits(value, of, Unknown::Allow);
            if fits {
                typed::normalize(value, of, Form::Full);
            }
            fits
        }
    }
}
