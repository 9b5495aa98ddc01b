//! What an object's annotations ask of a sync: hooks, waves and options.

use serde_json::Value;
use tiphys_object::Manifest;

use crate::SyncPhase;
use crate::names::annotation;
use crate::wire::code;

code! {
    pub enum HookType {
        PreSync,
        Sync,
        PostSync,
        SyncFail,
        Skip,
        PreDelete,
        PostDelete,
    }

    pub enum HookDeletePolicy {
        BeforeHookCreation,
        HookSucceeded,
        HookFailed,
    }
}

impl HookType {
    pub fn sync_phase(self) -> Option<SyncPhase> {
        SyncPhase::parse(self.as_str())
    }

    fn is_delete(self) -> bool {
        matches!(self, Self::PreDelete | Self::PostDelete)
    }

    fn from_helm(word: &str) -> Option<Self> {
        match word {
            "pre-install" | "pre-upgrade" => Some(Self::PreSync),
            "post-install" | "post-upgrade" => Some(Self::PostSync),
            "pre-delete" => Some(Self::PreDelete),
            "post-delete" => Some(Self::PostDelete),
            _ => None,
        }
    }
}

impl HookDeletePolicy {
    fn from_helm(word: &str) -> Option<Self> {
        match word {
            "before-hook-creation" => Some(Self::BeforeHookCreation),
            "hook-succeeded" => Some(Self::HookSucceeded),
            "hook-failed" => Some(Self::HookFailed),
            _ => None,
        }
    }
}

/// Sync or compare options: exact strings such as `Prune=false`, from an annotation or a list.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options<'a> {
    annotation: &'a str,
    list: &'a [String],
}

impl<'a> Options<'a> {
    pub fn from_annotation(annotation: Option<&'a str>) -> Self {
        Self {
            annotation: annotation.unwrap_or_default(),
            list: &[],
        }
    }

    pub fn from_list(list: &'a [String]) -> Self {
        Self {
            annotation: "",
            list,
        }
    }

    pub fn has(self, option: &str) -> bool {
        self.iter().any(|item| item == option)
    }

    /// What follows the first `name=`.
    pub fn value(self, name: &str) -> Option<&'a str> {
        self.iter()
            .find_map(|item| item.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn iter(self) -> impl Iterator<Item = &'a str> {
        comma_list(self.annotation).chain(self.list.iter().map(String::as_str))
    }
}

/// The trimmed items that are not empty.
pub(crate) fn comma_list(text: &str) -> impl Iterator<Item = &str> {
    let items = text.split(',').map(str::trim);
    items.filter(|item| !item.is_empty())
}

/// Reads the annotations by which a target or live object steers its own sync.
pub trait Directives: Manifest {
    fn sync_options(&self) -> Options<'_> {
        Options::from_annotation(self.annotation(annotation::SYNC_OPTIONS))
    }

    fn compare_options(&self) -> Options<'_> {
        Options::from_annotation(self.annotation(annotation::COMPARE_OPTIONS))
    }

    fn wave(&self) -> i64 {
        let read = |key| self.annotation(key)?.parse().ok();
        read(annotation::SYNC_WAVE)
            .or_else(|| read(annotation::HELM_HOOK_WEIGHT))
            .unwrap_or(0)
    }

    /// Whether it is marked as a hook of any sort, even one that never runs. `Skip` alone and
    /// Helm's `crd-install` are not hooks.
    fn is_hook(&self) -> bool {
        match self.annotation(annotation::HOOK) {
            Some(_) => !self.is_skipped(),
            None => (self.annotation(annotation::HELM_HOOK)).is_some_and(|v| v != "crd-install"),
        }
    }

    /// Whether its only hook type is `Skip`, so that it is never applied.
    fn is_skipped(&self) -> bool {
        self.hook_types() == [HookType::Skip]
    }

    /// The types that concern a sync, each once and as first written. Helm's count only when
    /// Argo CD's annotation names none. Empty for a hook that no sync runs.
    fn hook_types(&self) -> Vec<HookType> {
        let read = |key, parse: fn(&str) -> Option<HookType>| {
            let mut types = Vec::new();
            for kind in Options::from_annotation(self.annotation(key))
                .iter()
                .filter_map(parse)
            {
                if !kind.is_delete() && !types.contains(&kind) {
                    types.push(kind);
                }
            }
            types
        };
        match read(annotation::HOOK, HookType::parse) {
            types if types.is_empty() => read(annotation::HELM_HOOK, HookType::from_helm),
            types => types,
        }
    }

    /// Whether either annotation names `kind`, which is `PreDelete` or `PostDelete`.
    fn is_delete_hook(&self, kind: HookType) -> bool {
        let words = |key| Options::from_annotation(self.annotation(key)).iter();
        let ours = words(annotation::HOOK).filter_map(HookType::parse);
        let helms = words(annotation::HELM_HOOK).filter_map(HookType::from_helm);
        ours.chain(helms).any(|named| named == kind)
    }

    /// Both annotations add up. `BeforeHookCreation` holds when neither names a policy.
    fn has_delete_policy(&self, policy: HookDeletePolicy) -> bool {
        let mut policies = self.named_delete_policies().peekable();
        match policies.peek() {
            None => policy == HookDeletePolicy::BeforeHookCreation,
            Some(_) => policies.any(|named| named == policy),
        }
    }

    fn named_delete_policies(&self) -> impl Iterator<Item = HookDeletePolicy> {
        let words = |key| Options::from_annotation(self.annotation(key)).iter();
        let ours = words(annotation::HOOK_DELETE_POLICY).filter_map(HookDeletePolicy::parse);
        let helms =
            words(annotation::HELM_HOOK_DELETE_POLICY).filter_map(HookDeletePolicy::from_helm);
        ours.chain(helms)
    }
}

impl Directives for Value {}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::HookType::*;
    use super::*;

    fn object(annotations: &[(&str, &str)]) -> Value {
        let mut object = json!({});
        for (key, value) in annotations {
            object.set_at(&["metadata", "annotations", key], json!(value));
        }
        object
    }

    #[test]
    fn helm_hooks_count_only_without_ours() {
        let check = |annotations: &[_], is_hook, types: &[HookType]| {
            let object = object(annotations);
            let seen = (object.is_hook(), object.hook_types());
            assert_eq!(seen, (is_hook, types.to_vec()), "{annotations:?}");
        };
        let (ours, helm) = (annotation::HOOK, annotation::HELM_HOOK);
        check(&[], false, &[]);
        check(&[(ours, "PostSync, Sync,Sync")], true, &[PostSync, Sync]);
        check(&[(ours, "Skip"), (helm, "pre-install")], false, &[Skip]);
        check(&[(ours, "Skip,Sync")], true, &[Skip, Sync]);
        check(&[(ours, "PreDelete")], true, &[]);
        check(&[(ours, "x"), (helm, "post-upgrade")], true, &[PostSync]);
        check(&[(helm, "pre-install,pre-upgrade")], true, &[PreSync]);
        check(&[(helm, "test")], true, &[]);
        check(&[(helm, "crd-install")], false, &[]);
    }

    #[test]
    fn delete_hooks_and_policies_add_up() {
        let hook = object(&[
            (annotation::HOOK, "Sync"),
            (annotation::HELM_HOOK, "post-delete"),
            (annotation::HELM_HOOK_DELETE_POLICY, "hook-failed"),
        ]);
        assert!(hook.is_delete_hook(PostDelete) && !hook.is_delete_hook(PreDelete));
        assert!(hook.has_delete_policy(HookDeletePolicy::HookFailed));
        assert!(!hook.has_delete_policy(HookDeletePolicy::BeforeHookCreation));
        assert!(object(&[]).has_delete_policy(HookDeletePolicy::BeforeHookCreation));
    }

    #[test]
    fn a_malformed_wave_falls_back_to_helms_weight() {
        let weight = (annotation::HELM_HOOK_WEIGHT, "+7");
        assert_eq!(object(&[(annotation::SYNC_WAVE, "-2"), weight]).wave(), -2);
        assert_eq!(object(&[(annotation::SYNC_WAVE, " 2"), weight]).wave(), 7);
    }

    #[test]
    fn options_are_exact_strings() {
        let options = Options::from_annotation(Some("PruneLast=true, Prune=confirm,Prune=false"));
        assert_eq!(options.value("Prune"), Some("confirm"));
        assert!(options.has("Prune=false") && !options.has("prune=false"));
    }
}
