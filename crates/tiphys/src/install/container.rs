//! The arguments and variables that a kubelet would give a container, as far as they can be known
//! without reading Secrets.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tiphys_object::Manifest;

#[derive(Clone, Debug, Default)]
pub struct Container {
    /// Its `command` and `args`, with each `$(VARIABLE)` filled in.
    pub args: Vec<String>,
    /// Without the variables that come from Secrets or from the pod's own fields.
    pub env: BTreeMap<String, String>,
    /// What comes from Secrets and may be a setting.
    pub hidden: BTreeSet<String>,
}

impl Container {
    pub fn of(spec: &Value, config_maps: &BTreeMap<String, BTreeMap<String, String>>) -> Self {
        let mut this = Self::default();
        for source in spec.list_at(&["envFrom"]) {
            let data = config_maps.get(source.str_at(&["configMapRef", "name"]));
            for (key, value) in data.into_iter().flatten() {
                let name = format!("{}{key}", source.str_at(&["prefix"]));
                this.env.insert(name, value.clone());
            }
            let secret = source["secretRef"]["name"].as_str();
            (this.hidden).extend(secret.map(|name| format!("the Secret {name}")));
        }
        for variable in spec.list_at(&["env"]) {
            let name = variable.str_at(&["name"]);
            let from = |field| variable.str_at(&["valueFrom", "configMapKeyRef", field]);
            let referenced = || config_maps.get(from("name"))?.get(from("key")).cloned();
            let written = super::text(&variable["value"]).map(|text| this.expand(&text));
            if let Some(value) = written.or_else(referenced) {
                this.env.insert(name.to_owned(), value);
            }
        }
        let args = ["command", "args"].map(|list| spec.list_at(&[list]));
        let args = args.into_iter().flatten().filter_map(super::text);
        this.args = args.map(|arg| this.expand(&arg)).collect();

        let variables = spec.list_at(&["env"]).iter();
        for variable in variables.filter(|it| it["valueFrom"]["secretKeyRef"].is_object()) {
            let name = variable.str_at(&["name"]);
            let reference = format!("$({name})");
            let is_setting = name.starts_with("ARGOCD_") && !name.ends_with("_OTLP_HEADERS");
            if is_setting || this.args.iter().any(|arg| arg.contains(&reference)) {
                this.hidden.insert(format!("the secret value of {name}"));
            }
        }
        this
    }

    /// Kubernetes' rules: `$$` is a dollar sign, and a reference to an unknown variable stays.
    fn expand(&self, text: &str) -> String {
        // Variables that each double the one before would otherwise fill the memory.
        const MOST_BYTES: usize = 128 << 10;
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once('$') {
            let reference = after.strip_prefix('(').and_then(|it| it.split_once(')'));
            let known = reference.and_then(|(name, after)| Some((&**self.env.get(name)?, after)));
            let known = known.filter(|(value, _)| expanded.len() + value.len() <= MOST_BYTES);
            let (value, after) = known.unwrap_or(("$", after.strip_prefix('$').unwrap_or(after)));
            expanded.extend([before, value]);
            rest = after;
        }
        expanded + rest
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn references_are_filled_in_as_by_a_kubelet() {
        let spec = json!({
            "env": [
                {"name": "A", "value": "a$(B)"},
                {"name": "B", "value": "b"},
                {"name": "C", "value": "$(B)$(B)"},
            ],
            "args": ["$(A)", "-$(C)-", "$$(B)", "$(D)", "$(B", "1$"],
        });
        assert_eq!(
            Container::of(&spec, &BTreeMap::new()).args,
            ["a$(B)", "-bb-", "$(B)", "$(D)", "$(B", "1$"]
        );
    }

    #[test]
    fn settings_from_secrets_are_named_but_credentials_are_not() {
        let secret = |name| json!({"name": name, "valueFrom": {"secretKeyRef": {}}});
        let spec = json!({
            "env": [secret("REDIS_PASSWORD"), secret("ARGOCD_HYDRATOR_ENABLED"), secret("WAY")],
            "envFrom": [{"secretRef": {"name": "more"}}],
            "args": ["--sharding-method=$(WAY)"],
        });
        assert_eq!(
            Vec::from_iter(Container::of(&spec, &BTreeMap::new()).hidden),
            [
                "the Secret more",
                "the secret value of ARGOCD_HYDRATOR_ENABLED",
                "the secret value of WAY"
            ]
        );
    }
}
