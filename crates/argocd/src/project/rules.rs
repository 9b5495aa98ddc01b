//! A project's rules on sources, destinations and kinds.
//!
//! Stock lets a malformed pattern match nothing, so a typo in a prohibition lifts it. Here a
//! malformed permission permits nothing and a malformed prohibition prohibits everything.

use super::{ProjectSpec, ResourcePattern};
use crate::{ClusterSecret, Destination, Glob, normalize_url};

/// Compiles patterns and notes the malformed ones.
#[derive(Default)]
pub(super) struct Compiler {
    pub problems: Vec<String>,
}

impl Compiler {
    pub fn check(&mut self, field: &str, glob: Glob) -> Glob {
        if let Some(error) = glob.error() {
            let pattern = glob.as_str();
            (self.problems).push(format!(
                "{field} has the malformed pattern {pattern:?}: {error}"
            ));
        }
        glob
    }

    fn signed(&mut self, field: &str, pattern: &str) -> Signed {
        let denied = pattern.strip_prefix('!');
        Signed {
            is_denial: denied.is_some(),
            glob: self.check(field, Glob::new(denied.unwrap_or(pattern))),
        }
    }
}

/// A pattern that a leading `!` inverts.
#[derive(Debug)]
struct Signed {
    is_denial: bool,
    glob: Glob,
}

impl Signed {
    fn admits(&self, text: &str) -> bool {
        self.glob.error().is_none() && self.glob.matches(text) != self.is_denial
    }

    /// For a pattern that says where a prohibition applies.
    fn may_admit(&self, text: &str) -> bool {
        self.glob.error().is_some() || self.admits(text)
    }
}

#[derive(Debug)]
pub(super) struct Sources(Vec<Signed>);

impl Sources {
    pub fn new(patterns: &[String], compiler: &mut Compiler) -> Self {
        let compile = |written: &String| {
            let denied = written.strip_prefix('!');
            let pattern = normalize_url(denied.unwrap_or(written));
            let glob = match denied {
                None if pattern == "*" => Glob::new("*"),
                None if !is_glob_for_stock(&pattern) => Glob::literal(&pattern),
                _ => Glob::with_separator(&pattern, '/'),
            };
            Signed {
                is_denial: denied.is_some(),
                glob: compiler.check("sourceRepos", glob),
            }
        };
        Self(patterns.iter().map(compile).collect())
    }

    /// A denial refuses what it matches and permits all the rest.
    pub fn permit(&self, url: &str) -> bool {
        let url = normalize_url(url);
        let vetoes = |rule: &Signed| rule.is_denial && !rule.admits(&url);
        self.0.iter().any(|rule| rule.admits(&url)) && !self.0.iter().any(vetoes)
    }
}

/// Stock passes each pattern through Go's URL parser, which escapes or rejects braces anywhere and
/// wildcards in a scheme, user or port. Such a pattern permits nothing there, so it must not here.
fn is_glob_for_stock(pattern: &str) -> bool {
    let is_wild = |text: &str| text.contains(['*', '?', '[']);
    let (scheme, rest) = pattern.split_once("://").unwrap_or(("", pattern));
    let authority = rest.split('/').next().unwrap_or_default();
    let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    let port = host.rsplit_once(':').map_or("", |(_, port)| port);
    !(pattern.contains(['{', '}', '\\', ' ']) || is_wild(scheme) || is_wild(user) || is_wild(port))
}

#[derive(Debug)]
pub(super) struct Destinations(Vec<DestinationRule>);

#[derive(Debug)]
struct DestinationRule {
    server: Signed,
    name: Signed,
    namespace: Signed,
}

impl Destinations {
    pub fn new(destinations: &[Destination], compiler: &mut Compiler) -> Self {
        let compile = |destination: &Destination| DestinationRule {
            server: compiler.signed("destinations", &destination.server),
            name: compiler.signed("destinations", &destination.name),
            namespace: compiler.signed("destinations", &destination.namespace),
        };
        Self(destinations.iter().map(compile).collect())
    }

    /// It takes one entry that permits and none that vetoes.
    pub fn permit(&self, cluster: &ClusterSecret, namespace: &str) -> bool {
        let mut is_permitted = false;
        for rule in &self.0 {
            let by_name = !cluster.name.is_empty() && rule.name.admits(&cluster.name);
            let by_server = rule.server.admits(&cluster.server);
            let by_namespace = rule.namespace.admits(namespace);
            if (by_server || by_name) && by_namespace {
                is_permitted = true;
            } else if (rule.name.is_denial && !by_name)
                || (rule.server.is_denial && !by_server && rule.namespace.may_admit(namespace))
                || (rule.namespace.is_denial
                    && !by_namespace
                    && rule.server.may_admit(&cluster.server))
            {
                return false;
            }
        }
        is_permitted
    }
}

#[derive(Debug)]
pub(super) struct Kinds {
    cluster_allowed: Vec<KindRule>,
    cluster_denied: Vec<KindRule>,
    namespaced_allowed: Option<Vec<KindRule>>,
    namespaced_denied: Vec<KindRule>,
}

/// Group, kind and name.
#[derive(Debug)]
struct KindRule([Option<Glob>; 3]);

impl Kinds {
    pub fn new(spec: &ProjectSpec, compiler: &mut Compiler) -> Self {
        let mut compile = |field: &str, patterns: &[ResourcePattern]| {
            let has_names = field.starts_with("cluster");
            let rule = |it: &ResourcePattern| {
                let name = Some(&it.name).filter(|name| has_names && !name.is_empty());
                let parts = [Some(&it.group), Some(&it.kind), name];
                KindRule(parts.map(|part| Some(compiler.check(field, Glob::for_paths(part?)))))
            };
            patterns.iter().map(rule).collect()
        };
        Self {
            cluster_allowed: compile("clusterResourceWhitelist", &spec.cluster_resource_whitelist),
            cluster_denied: compile("clusterResourceBlacklist", &spec.cluster_resource_blacklist),
            namespaced_allowed: (spec.namespace_resource_whitelist.as_ref())
                .map(|patterns| compile("namespaceResourceWhitelist", patterns)),
            namespaced_denied: compile(
                "namespaceResourceBlacklist",
                &spec.namespace_resource_blacklist,
            ),
        }
    }

    pub fn permit(&self, group_kind_name: [&str; 3], is_namespaced: bool) -> bool {
        let lists = |rules: &[KindRule], if_malformed: bool| {
            rules.iter().any(|KindRule(globs)| {
                globs
                    .iter()
                    .zip(group_kind_name)
                    .all(|(glob, text)| match glob {
                        Some(glob) if glob.error().is_some() => if_malformed,
                        Some(glob) => glob.matches(text),
                        None => true,
                    })
            })
        };
        let (allowed, denied) = match is_namespaced {
            true => (self.namespaced_allowed.as_ref(), &self.namespaced_denied),
            false => (Some(&self.cluster_allowed), &self.cluster_denied),
        };
        allowed.is_none_or(|rules| lists(rules, false)) && !lists(denied, true)
    }
}
