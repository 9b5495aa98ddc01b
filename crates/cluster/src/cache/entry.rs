//! Turns an object's JSON into what the cache keeps of it. No lock is held meanwhile.

use std::collections::BTreeSet;
use std::sync::Arc;

use tiphys_argocd::{Health, HealthStatus, Settings};
use tiphys_client::Error;
use tiphys_diff::UpdateFilter;
use tiphys_health::Assessor;
use tiphys_object::{Digest, GroupKind, Gvk, Manifest, Object};
use tiphys_tree::{LiveObject, Node, Nodes, Verdicts};

use super::excerpt::Excerpt;

/// Up to this many missing bodies are fetched one by one. More are worth a list.
pub(super) const FEW_BODIES: usize = 8;

const NOT_ASSESSED: &str =
    "the health check has not run yet, because this kind's Lua or jq rules are slow";

/// Whether this replica holds, or is about to hold, the Application with this instance name.
pub type Keep = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// What `argocd-cm` says about caching, compiled once for all clusters.
pub struct CacheRules {
    pub(crate) settings: Arc<Settings>,
    assessor: Arc<Assessor>,
    updates: UpdateFilter,
    content: &'static Excerpt,
}

impl CacheRules {
    pub fn new(settings: Arc<Settings>, assessor: Arc<Assessor>, updates: UpdateFilter) -> Self {
        // None of the bundled health scripts reads the field managers, but a user's may.
        let reads_managers = settings
            .overrides
            .values()
            .any(|entry| entry.health_lua.contains("managedFields"));
        let content = if reads_managers {
            &Excerpt::EVERYTHING
        } else {
            &Excerpt::CONTENT
        };
        Self {
            settings,
            assessor,
            updates,
            content,
        }
    }

    /// Whether every object of a kind must be read beyond its metadata.
    pub(super) fn needs_content(&self, kind: &GroupKind) -> bool {
        self.assessor.has_check(kind) || tiphys_tree::needs_body(kind)
    }

    /// Whether reading an object of a kind may run Lua or jq, which can take seconds.
    pub(crate) fn runs_scripts(&self, kind: &GroupKind, depth: Depth) -> bool {
        depth != Depth::Metadata && (self.runs_lua(kind) || self.updates.runs_jq(kind))
    }

    fn runs_lua(&self, kind: &GroupKind) -> bool {
        self.assessor.may_read_clock(kind)
    }

    /// Which kinds' entries would come out otherwise under `self` than they did under `before`.
    pub(super) fn outdates<'a>(&'a self, before: &'a Self) -> impl Fn(&GroupKind) -> bool + 'a {
        let (new, old) = (&self.settings, &before.settings);
        let everything = new.tracking != old.tracking || new.custom_labels != old.custom_labels;
        let scripts = |settings: &'a Settings| -> BTreeSet<_> {
            let scripted = settings
                .overrides
                .iter()
                .filter(|(_, entry)| !entry.health_lua.is_empty());
            scripted
                .map(|(key, entry)| (key.as_str(), entry.health_lua.as_str(), entry.use_open_libs))
                .collect()
        };
        let edited: Vec<_> = scripts(new)
            .symmetric_difference(&scripts(old))
            .map(|(key, ..)| *key)
            .collect();
        move |kind| {
            let checked = self.assessor.has_check(kind) || before.assessor.has_check(kind);
            let may_name = |key: &&str| {
                key.contains(['*', '?', '[', '{']) || key.rsplit('/').next() == Some(&kind.kind)
            };
            everything || (checked && edited.iter().any(may_name))
        }
    }
}

/// One object in the cache.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub node: Node,
    /// Absent for most objects: those that no Application of this replica has to do with.
    extra: Option<Box<Extra>>,
}

#[derive(Clone, Debug, Default)]
struct Extra {
    body: Option<Object>,
    /// The body is kept because a target asked for it, as for a CRD, which is never tracked.
    pinned: bool,
    /// Of the content that `ignoreResourceUpdates` leaves.
    digest: Option<Digest>,
    /// The same state at the version of a target, where that is not the one watched.
    converted: Option<Box<LiveObject>>,
    /// The object, for as long as its scripts have not run.
    postponed: Option<Object>,
}

impl Entry {
    /// The whole object at a version, if the cache has it.
    pub fn at_version(&self, version: &str) -> Option<LiveObject> {
        let extra = self.extra.as_ref()?;
        if self.node.gvk().version == version {
            return Some(LiveObject {
                node: self.node.clone(),
                body: extra.body.clone()?,
            });
        }
        extra
            .converted
            .as_deref()
            .filter(|other| other.node.gvk().version == version)
            .cloned()
    }

    /// This entry with a fetched body, unless the two are of different states.
    pub fn remembering(&self, fetched: &LiveObject) -> Option<Self> {
        let (ours, theirs) = (&self.node, &fetched.node);
        if (ours.uid(), ours.resource_version()) != (theirs.uid(), theirs.resource_version()) {
            return None;
        }
        let mut extra = self.extra.clone().unwrap_or_default();
        if ours.gvk() == theirs.gvk() {
            extra.body = Some(fetched.body.clone());
            extra.pinned = ours.instance().is_none();
        } else {
            extra.converted = Some(Box::new(fetched.clone()));
        }
        Some(Self {
            node: ours.clone(),
            extra: Some(extra),
        })
    }

    /// The whole object, given the JSON that this entry was read from.
    pub fn into_object(self, json: &[u8]) -> LiveObject {
        let body = self.extra.and_then(|extra| extra.body);
        LiveObject {
            node: self.node,
            body: body.unwrap_or_else(|| Object::from_json(json)),
        }
    }

    pub fn without_body(&self) -> Self {
        Self {
            node: self.node.clone(),
            extra: self.postponed().map(|object| {
                Box::new(Extra {
                    postponed: Some(object.clone()),
                    ..Extra::default()
                })
            }),
        }
    }

    pub fn postponed(&self) -> Option<&Object> {
        self.extra.as_ref()?.postponed.as_ref()
    }

    /// This entry as the successor of `known`. Sharing what has not changed keeps a second list
    /// from doubling the memory.
    pub fn succeeding(mut self, known: Option<&Arc<Self>>, json: &[u8], depth: Depth) -> Arc<Self> {
        match known {
            Some(known) if known.subsumes(&self) => return known.clone(),
            Some(known) if known.is_pinned() && depth != Depth::Metadata => self.pin(json),
            _ => {}
        }
        Arc::new(self)
    }

    pub fn has_body(&self) -> bool {
        self.extra
            .as_ref()
            .is_some_and(|extra| extra.body.is_some())
    }

    fn is_pinned(&self) -> bool {
        self.extra.as_ref().is_some_and(|extra| extra.pinned)
    }

    fn pin(&mut self, json: &[u8]) {
        let extra = self.extra.get_or_insert_default();
        extra.body.get_or_insert_with(|| Object::from_json(json));
        extra.pinned = true;
    }

    /// Whether going from `self` to `next` is worth no Application's attention.
    pub fn is_as_good_as(&self, next: &Self) -> bool {
        let status = |entry: &Self| entry.node.health().map(|health| health.status);
        self.node == next.node
            || (self.digest().is_some()
                && self.digest() == next.digest()
                && status(self) == status(next))
    }

    /// Whether `next` holds nothing that `self` lacks.
    fn subsumes(&self, next: &Self) -> bool {
        self.node == next.node
            && self.digest() == next.digest()
            && self.postponed().is_some() == next.postponed().is_some()
            && (self.has_body() || !next.has_body())
    }

    /// Roughly the memory it takes, with its share of the indexes.
    pub fn stored_bytes(&self) -> usize {
        let body = self.extra.as_ref().and_then(|extra| extra.body.as_ref());
        let body = body.or(self.postponed());
        size_of::<Self>() + 64 + body.map_or(0, |body| size_of::<Extra>() + body.stored_bytes())
    }

    fn digest(&self) -> Option<Digest> {
        self.extra.as_ref()?.digest
    }
}

/// How much of each object a watch gets, and how much of that is always parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Depth {
    /// The server sends only metadata. A kind starts so if it can, until an object needs more.
    Metadata,
    /// The server sends everything, but only some objects are read beyond their metadata.
    AsNeeded,
    Content,
}

/// What to do about an object's Lua health check and jq rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scripts {
    Run,
    /// Its health is Unknown, and every update to it counts, until it is read again.
    Postpone,
}

/// An entry, and whether it lacks something because the watch is too shallow.
pub(crate) struct Reading {
    pub entry: Entry,
    pub too_shallow: bool,
}

/// The rules and the bodies to keep, as of one moment.
#[derive(Clone)]
pub(crate) struct Reader {
    pub rules: Arc<CacheRules>,
    pub keep: Keep,
    pub nodes: Arc<Nodes>,
}

impl Reader {
    pub fn read(
        &self,
        json: &[u8],
        gvk: &Arc<Gvk>,
        depth: Depth,
        scripts: Scripts,
    ) -> Result<Reading, Error> {
        let settings = &self.rules.settings;
        let content = (depth == Depth::Content).then(|| self.rules.content.parse(json));
        let (parsed, too_deep) = (
            matches!(content, Some(Ok(_))),
            matches!(content, Some(Err(_))),
        );
        let mut object = match content {
            Some(Ok(object)) => object,
            _ => Excerpt::METADATA.parse(json)?,
        };
        if depth != Depth::Content || too_deep {
            object.set_at(&["apiVersion"], gvk.api_version().into());
            object.set_at(&["kind"], gvk.kind.as_str().into());
        }

        let instance = settings.tracking.owner(&object);
        let ours = instance.is_some_and(|instance| (self.keep)(instance));
        let postpones = |runs: fn(&CacheRules, &GroupKind) -> bool| {
            scripts == Scripts::Postpone && runs(&self.rules, &gvk.group_kind())
        };
        let postpones_lua = postpones(CacheRules::runs_lua);
        let health = if too_deep {
            Some(Health {
                status: Some(HealthStatus::Unknown),
                message: "the object nests deeper than 128 levels".into(),
            })
        } else if postpones_lua {
            Some(Health::new(HealthStatus::Unknown, NOT_ASSESSED))
        } else if depth == Depth::Content || object.is_terminating() {
            self.rules.assessor.health_of(&object)
        } else {
            // A kind that has a check is read whole.
            None
        };
        let node = self.nodes.read(
            &object,
            gvk,
            Verdicts { instance, health },
            &settings.custom_labels,
        );

        let wants_body = ours && node.instance().is_some();
        let wants_digest = self.rules.updates.covers(&object, ours);
        let postpones_jq = wants_digest && postpones(|rules, kind| rules.updates.runs_jq(kind));
        if depth == Depth::Metadata || !(wants_body || wants_digest || postpones_lua) {
            return Ok(Reading {
                entry: Entry { node, extra: None },
                too_shallow: wants_body || wants_digest,
            });
        }
        let content = match (wants_digest && !postpones_jq, parsed) {
            (false, _) => None,
            (true, true) => Some(object),
            (true, false) => self.rules.content.parse(json).ok(),
        };
        let extra = Extra {
            body: wants_body.then(|| Object::from_json(json)),
            digest: content.map(|object| self.rules.updates.digest(object)),
            postponed: (postpones_lua || postpones_jq).then(|| Object::from_json(json)),
            ..Extra::default()
        };
        Ok(Reading {
            entry: Entry {
                node,
                extra: Some(Box::new(extra)),
            },
            too_shallow: false,
        })
    }

    /// Whether an entry is tracked by one of this replica's Applications.
    pub fn is_ours(&self, entry: &Entry) -> bool {
        (entry.node.instance()).is_some_and(|instance| (self.keep)(instance))
    }

    pub fn misses_body(&self, entry: &Entry) -> bool {
        !entry.has_body() && self.is_ours(entry)
    }
}
