//! An index of one cluster's Applications, so that an inquiry looks at the few that concern it.
//!
//! Without it, a commit that prunes from each of N Applications would cost N² looks. It decides
//! nothing, and may name too many: whoever it names is judged afresh.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::Doomed;
use super::question::Question;
use crate::Now;
use crate::app::{AppKey, Applications, StoredApp};
use crate::claims::Claims;
use crate::definitions::Definitions;

/// A change to an Application or a definition counts at once. Whatever else an answer rests on, such
/// as who tracks objects in the cluster, is looked at again after this long.
const SHELF_LIFE: Duration = Duration::from_secs(2);
const QUESTIONS_KEPT: usize = 8;

/// A position in [`Census::members`].
pub(super) type Id = usize;

pub(super) struct Census {
    /// Nothing leaves the index, so it is dropped whole when it is old.
    pub began: Instant,
    ids: HashMap<AppKey, Id>,
    members: Vec<Member>,
    /// The hash of each [`Topic`], with each member that has had a claim to it.
    topics: BTreeSet<(u64, Id)>,
    /// For each recent question, the members of which the answer is not in `topics` yet.
    open: VecDeque<(Question, BTreeSet<Id>)>,
    /// When every Application was last looked at, and under which definitions.
    taken: (Instant, Weak<Definitions>),
    /// Up to where [`Applications::changed_since`] has been heard.
    position: u64,
}

#[derive(Default)]
struct Member {
    /// `None` once it has left.
    app: Option<Arc<StoredApp>>,
    /// The render that was indexed last.
    render: Weak<Claims>,
}

#[derive(Hash)]
enum Topic<'a> {
    /// A kind, a namespace and a name. An empty namespace stands for any.
    Object(&'a str, &'a str, &'a str),
    InNamespace(&'a str),
    OfKind(&'a str),
}

impl Topic<'_> {
    fn code(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        hasher.finish()
    }
}

impl Census {
    pub fn new(now: Now) -> Self {
        Self {
            began: now.instant,
            ids: HashMap::new(),
            members: Vec::new(),
            topics: BTreeSet::new(),
            open: VecDeque::new(),
            taken: (now.instant, Weak::new()),
            position: 0,
        }
    }

    /// Takes in the Applications that have changed. Call it before any other method.
    pub fn catch_up(
        &mut self,
        applications: &Applications,
        definitions: &Arc<Definitions>,
        mut is_member: impl FnMut(&StoredApp) -> bool,
        now: Now,
    ) {
        let definitions = Arc::downgrade(definitions);
        let is_fresh = now.since(self.taken.0) < SHELF_LIFE && self.taken.1.ptr_eq(&definitions);
        let (changed, position) = applications.changed_since(self.position);
        self.position = position;
        if let Some(changed) = changed.filter(|_| is_fresh) {
            for key in changed {
                self.put(&key, applications.get(&key).filter(|it| is_member(it)));
            }
            return;
        }
        self.taken = (now.instant, definitions);
        self.open.clear();
        let all = applications.all();
        for (key, id) in &self.ids {
            if all.binary_search_by(|it| it.key.cmp(key)).is_err() {
                self.members[*id].app = None;
            }
        }
        for app in &all {
            self.put(&app.key, is_member(app).then(|| app.clone()));
        }
    }

    pub fn get(&self, id: Id) -> Option<&Arc<StoredApp>> {
        self.members[id].app.as_ref()
    }

    /// The members that may want one of `doomed`, or have objects that would go with it.
    pub fn concerned(&self, doomed: &[Doomed]) -> BTreeSet<Id> {
        let topics = doomed.iter().flat_map(|doomed| {
            let key = &doomed.key;
            [
                Some(Topic::Object(&key.kind, &key.namespace, &key.name)),
                (doomed.is_namespace()).then(|| Topic::InNamespace(&key.name)),
                (doomed.defines.as_ref()).map(|it| Topic::OfKind(&it.kind)),
            ]
        });
        let codes = topics.flatten().map(|topic| topic.code());
        let entries = codes.flat_map(|code| self.topics.range((code, 0)..=(code, Id::MAX)));
        entries.map(|(_, id)| *id).collect()
    }

    /// The members that are yet to be known for `question`. `None` if that is all of them, because it
    /// is new. Hand back what is left with [`Self::leave_open`].
    pub fn take_open(&mut self, question: &Question) -> Option<BTreeSet<Id>> {
        let position = self.open.iter().position(|(it, _)| it == question)?;
        self.open.remove(position).map(|(_, open)| open)
    }

    pub fn everyone(&self) -> BTreeSet<Id> {
        (0..self.members.len()).collect()
    }

    pub fn leave_open(&mut self, question: Question, open: BTreeSet<Id>) {
        self.open.truncate(QUESTIONS_KEPT - 1);
        self.open.push_front((question, open));
    }

    pub fn handle_rendered(&mut self, id: Id, claims: &Arc<Claims>) {
        let render = Arc::downgrade(claims);
        if !self.members[id].render.ptr_eq(&render) {
            self.members[id].render = render;
            self.index(id, claims);
        }
    }

    fn put(&mut self, key: &AppKey, app: Option<Arc<StoredApp>>) {
        let id = match (self.ids.get(key), &app) {
            (Some(id), _) => *id,
            (None, None) => return,
            (None, Some(_)) => {
                self.ids.insert(key.clone(), self.members.len());
                self.members.push(Member::default());
                self.members.len() - 1
            }
        };
        let is_new = |app: &&Arc<_>| self.get(id).is_none_or(|old| !Arc::ptr_eq(old, app));
        if let Some(app) = app.as_ref().filter(is_new) {
            self.index(id, &app.stake().claims);
            for (_, open) in &mut self.open {
                open.insert(id);
            }
        }
        self.members[id].app = app;
    }

    fn index(&mut self, id: Id, claims: &Claims) {
        for key in claims.keys() {
            let topics = [
                Topic::Object(&key.kind, &key.namespace, &key.name),
                Topic::Object(&key.kind, "", &key.name),
                Topic::InNamespace(&key.namespace),
                Topic::OfKind(&key.kind),
            ];
            self.topics.extend(topics.map(|topic| (topic.code(), id)));
        }
    }
}
