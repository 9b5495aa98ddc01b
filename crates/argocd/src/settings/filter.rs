//! Which kinds are watched and managed at all.

use serde::Deserialize;

use crate::{Glob, loose};

/// `resource.exclusions` and `resource.inclusions`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResourceFilter {
    pub(super) exclusions: Vec<Rule>,
    pub(super) inclusions: Vec<Rule>,
}

/// An empty list matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Rule {
    api_groups: Vec<Glob>,
    kinds: Vec<String>,
    clusters: Vec<Glob>,
}

impl ResourceFilter {
    /// Exclusions win. Once an inclusion names the cluster, what no inclusion lists is excluded.
    pub fn excludes(&self, group: &str, kind: &str, server: &str) -> bool {
        let is_always_excluded = matches!(
            (group, kind),
            ("events.k8s.io" | "metrics.k8s.io", _)
                | ("", "Event")
                | ("coordination.k8s.io", "Lease")
        );
        let lists = |rules: &[Rule]| rules.iter().any(|rule| rule.matches(group, kind, server));
        let has_inclusions = || (self.inclusions.iter()).any(|rule| covers(&rule.clusters, server));
        is_always_excluded
            || lists(&self.exclusions)
            || (has_inclusions() && !lists(&self.inclusions))
    }

    /// Whether every kind that a group could have is excluded.
    pub fn excludes_group(&self, group: &str, server: &str) -> bool {
        let mut included = self.inclusions.iter().flat_map(|rule| &rule.kinds);
        self.excludes(group, "", server) && included.all(|kind| self.excludes(group, kind, server))
    }
}

impl Rule {
    /// Stock lets a malformed pattern match nothing, which would expose to pruning what the user
    /// meant to exclude. Here it is an error.
    pub(super) fn parse_list(yaml: &str) -> Result<Vec<Self>, String> {
        let rules: Vec<Self> = loose::from_yaml(yaml).map_err(|error| error.to_string())?;
        let globs = (rules.iter()).flat_map(|rule| rule.api_groups.iter().chain(&rule.clusters));
        for glob in globs {
            if let Some(error) = glob.error() {
                return Err(format!("pattern {:?}: {error}", glob.as_str()));
            }
        }
        Ok(rules)
    }

    fn matches(&self, group: &str, kind: &str, server: &str) -> bool {
        (self.kinds.is_empty() || self.kinds.iter().any(|it| it == "*" || it == kind))
            && covers(&self.api_groups, group)
            && covers(&self.clusters, server)
    }
}

fn covers(globs: &[Glob], text: &str) -> bool {
    globs.is_empty() || globs.iter().any(|glob| glob.matches(text))
}
