//! Which Application an object belongs to.

use serde_json::Value;
use tiphys_object::{Manifest, ObjectKey};

use crate::names::annotation;

const DEFAULT_LABEL_KEY: &str = "app.kubernetes.io/instance";
const MAX_LABEL_BYTES: usize = 63;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum TrackingMethod {
    #[default]
    Annotation,
    /// The label is only written, for other tools to read.
    AnnotationAndLabel,
    Label,
}

impl TrackingMethod {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Annotation => "annotation",
            Self::AnnotationAndLabel => "annotation+label",
            Self::Label => "label",
        }
    }

    pub fn parse(word: &str) -> Option<Self> {
        [Self::Annotation, Self::AnnotationAndLabel, Self::Label]
            .into_iter()
            .find(|method| method.as_str() == word)
    }
}

/// How this installation marks its objects.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tracking {
    pub method: TrackingMethod,
    pub label_key: String,
    pub installation_id: String,
}

impl Default for Tracking {
    fn default() -> Self {
        Self {
            method: TrackingMethod::default(),
            label_key: DEFAULT_LABEL_KEY.to_owned(),
            installation_id: String::new(),
        }
    }
}

/// The three marks that tracking reads, for a caller that has not parsed the whole object.
#[derive(Clone, Copy, Debug, Default)]
pub struct Marks<'a> {
    pub tracking_id: Option<&'a str>,
    pub installation_id: Option<&'a str>,
    /// The label named by [`Tracking::label_key`].
    pub label: Option<&'a str>,
}

impl Tracking {
    /// The instance name of the Application that tracks `object`.
    pub fn owner<'a>(&self, object: &'a Value) -> Option<&'a str> {
        self.owner_by_marks(self.marks(object))
    }

    pub fn owner_by_marks<'a>(&self, marks: Marks<'a>) -> Option<&'a str> {
        let owner = match self.method {
            TrackingMethod::Label => marks.label,
            _ => self.id(marks).map(|(instance, _)| instance),
        };
        owner.filter(|instance| !instance.is_empty())
    }

    /// False for an object whose tracking id names another object, as happens when an operator
    /// copies annotations. Such an object is never pruned. Label tracking cannot tell.
    pub fn names_itself(&self, live: &Value) -> bool {
        let Some((_, named)) = self.id(self.marks(live)) else {
            return true;
        };
        named.is_kind(live.group(), live.kind())
            && named.name == live.name()
            && (live.namespace().is_empty() || named.namespace == live.namespace())
    }

    /// Marks `object` as belonging to `instance`. One without a namespace is marked with
    /// `destination_namespace`.
    pub fn stamp(&self, object: &mut Value, instance: &str, destination_namespace: &str) {
        let label = match self.method {
            TrackingMethod::Annotation => None,
            TrackingMethod::AnnotationAndLabel => Some(cut_to_label(instance)),
            TrackingMethod::Label => Some(instance),
        };
        if let Some(label) = label {
            object.set_at(&["metadata", "labels", &self.label_key], label.into());
        }
        if self.method == TrackingMethod::Label {
            return;
        }
        let namespace = match object.namespace() {
            "" => destination_namespace,
            own => own,
        };
        let (group, kind, name) = (object.group(), object.kind(), object.name());
        let id = format!("{instance}:{group}/{kind}:{namespace}/{name}");
        let path = |key| ["metadata", "annotations", key];
        object.set_at(&path(annotation::TRACKING_ID), id.into());
        match self.installation_id.as_str() {
            "" => drop(object.remove_at(&path(annotation::INSTALLATION_ID))),
            id => object.set_at(&path(annotation::INSTALLATION_ID), id.into()),
        }
    }

    fn marks<'a>(&self, object: &'a Value) -> Marks<'a> {
        Marks {
            tracking_id: object.annotation(annotation::TRACKING_ID),
            installation_id: object.annotation(annotation::INSTALLATION_ID),
            label: object.label(&self.label_key),
        }
    }

    /// The instance and object that a tracking id of this installation names.
    fn id<'a>(&self, marks: Marks<'a>) -> Option<(&'a str, ObjectKey)> {
        if self.method == TrackingMethod::Label
            || marks.installation_id.unwrap_or_default() != self.installation_id
        {
            return None;
        }
        let halves = |text: &'a str| text.split_once('/').filter(|(_, b)| !b.contains('/'));
        let (instance, rest) = marks.tracking_id?.split_once(':')?;
        let (group_kind, namespace_name) = rest.split_once(':')?;
        let ((group, kind), (namespace, name)) = (halves(group_kind)?, halves(namespace_name)?);
        Some((instance, ObjectKey::new(group, kind, namespace, name)))
    }
}

fn cut_to_label(instance: &str) -> &str {
    match instance.get(..MAX_LABEL_BYTES) {
        Some(cut) if instance.len() > MAX_LABEL_BYTES => {
            cut.trim_end_matches(|c: char| !c.is_ascii_alphanumeric())
        }
        _ => instance,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn role(annotations: Value) -> Value {
        json!({
            "apiVersion": "rbac.test/v1", "kind": "Role",
            "metadata": {"name": "a:b", "annotations": annotations},
        })
    }

    #[test]
    fn only_a_well_formed_id_tracks() {
        let check = |id, owner, names_itself| {
            let (tracking, object) = (
                Tracking::default(),
                role(json!({annotation::TRACKING_ID: id})),
            );
            let seen = (tracking.owner(&object), tracking.names_itself(&object));
            assert_eq!(seen, (owner, names_itself), "{id}");
        };
        check("web:rbac.test/Role:any/a:b", Some("web"), true);
        check("web:rbac.test/Role:any/other", Some("web"), false);
        check("web:rbac.test/Role:any/a/b", None, true);
        check(":rbac.test/Role:any/a:b", None, true);
        check("web", None, true);
    }

    #[test]
    fn another_installations_objects_are_foreign() {
        let other = Tracking {
            installation_id: "other".into(),
            ..Tracking::default()
        };
        let mut object = role(json!(null));
        other.stamp(&mut object, "web", "prod");
        assert_eq!(other.owner(&object), Some("web"));
        assert_eq!(Tracking::default().owner(&object), None);
        Tracking::default().stamp(&mut object, "web", "prod");
        assert_eq!(other.owner(&object), None);
        let id = "web:rbac.test/Role:prod/a:b";
        assert_eq!(object, role(json!({annotation::TRACKING_ID: id})));
    }

    #[test]
    fn a_long_name_is_cut_for_the_label_only() {
        let tracking = Tracking {
            method: TrackingMethod::AnnotationAndLabel,
            ..Tracking::default()
        };
        let (instance, mut object) = (format!("{}-tail", "a".repeat(62)), role(json!({})));
        tracking.stamp(&mut object, &instance, "");
        assert_eq!(object.label(DEFAULT_LABEL_KEY), Some(&*"a".repeat(62)));
        assert_eq!(tracking.owner(&object), Some(&*instance));
    }
}
