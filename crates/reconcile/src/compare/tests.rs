use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use tiphys_argocd::{Application, Freshness, Rendered, RenderedSource, SyncStatus};
use tiphys_object::{Digest, Manifest, Object};
use tiphys_tree::{LiveObject, Nodes, Verdicts};

use super::*;
use crate::fixtures::{application, definitions};
use crate::{Config, Scope};

type Manifests = Result<Vec<(&'static str, &'static str)>, Failure>;

/// An Application of ConfigMaps, each given as its name and its one value.
pub struct Shop {
    pub app: Application,
    pub scope: Scope,
    pub config: Config,
    pub memo: Memo,
    pub git: Manifests,
    pub live: Vec<(&'static str, &'static str)>,
    pub tool: &'static str,
    pub missing_apis: Vec<String>,
    /// The revision of `git`, and the commits before it.
    pub head: &'static str,
    pub history: BTreeMap<&'static str, Manifests>,
    pub renders: usize,
    pub judgements: usize,
}

/// As a value, it makes an APIService of the ConfigMap.
const API_SERVICE: &str = "APIService";

fn config_map((name, value): &(&str, &str)) -> Value {
    if *value == API_SERVICE {
        let id = format!("web:apiregistration.k8s.io/APIService:shop/{name}");
        let metadata = json!({"namespace": "shop", "name": name, "annotations": {"argocd.argoproj.io/tracking-id": id}});
        return json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": metadata});
    }
    let annotations =
        json!({"argocd.argoproj.io/tracking-id": format!("web:/ConfigMap:shop/{name}")});
    let metadata = json!({"namespace": "shop", "name": name, "annotations": annotations});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"value": value}})
}

impl Shop {
    pub fn new(edit: Value) -> Self {
        let (app, config) = (application(edit), Config::new("argocd"));
        Self {
            scope: Scope::of(&app, &definitions(), &config).unwrap(),
            app,
            config,
            memo: Memo::default(),
            git: Ok(vec![("a", "1")]),
            live: vec![("a", "1")],
            tool: "Directory",
            missing_apis: Vec::new(),
            head: "abc",
            history: BTreeMap::new(),
            renders: 0,
            judgements: 0,
        }
    }

    pub fn commit(&mut self, revision: &'static str, manifests: &[(&'static str, &'static str)]) {
        let before = std::mem::replace(&mut self.git, Ok(manifests.to_vec()));
        self.history
            .insert(std::mem::replace(&mut self.head, revision), before);
    }

    /// As the shell does it.
    pub fn compare(&mut self, request: &Request) -> Comparison {
        let subject = Subject {
            app: &self.app,
            scope: &self.scope,
            config: &self.config,
            request,
            is_namespaced: &|_| Some(true),
            apis: Digest::default(),
        };
        self.memo.begin(&subject);
        let render = self.memo.recall_render(&subject).unwrap_or_else(|| {
            self.renders += 1;
            let mut answer = Rendered::default();
            let asked = request.revisions.first().map_or("", String::as_str);
            let (revision, git) = self
                .history
                .get_key_value(asked)
                .unwrap_or((&self.head, &self.git));
            answer.sources.push(RenderedSource {
                manifests: (git.clone()?.iter().map(|it| config_map(it).to_string())).collect(),
                revision: (*revision).into(),
                source_type: self.tool.into(),
                ..RenderedSource::default()
            });
            self.memo.handle_rendered(&subject, &answer)
        });
        let failures = Vec::from_iter(render.clone().err());
        let render = render.unwrap_or_default();

        let live = self.live.iter().map(config_map).map(|mut object| {
            object["metadata"]["uid"] = object.name().into();
            let node =
                Nodes::default().read(&object, &object.gvk().into(), Verdicts::default(), &[]);
            let body = Object::from_value(&object);
            (object.key(), LiveObject { node, body })
        });
        let judge = Judge::new(&subject);
        let resources = resources(&subject, &render.targets, BTreeMap::from_iter(live));
        let judged = resources.into_iter().map(|resource| {
            if let Recalled::Verdict(verdict) = self.memo.recall(&subject, &resource) {
                return (resource, verdict);
            }
            self.judgements += 1;
            let Judgement::Done(verdict) = judge.judge(resource.parse().unwrap(), Ok(None)) else {
                panic!("only a server-side diff needs a dry run");
            };
            (resource, Arc::from(verdict))
        });
        let comparison = Comparison::new(
            &subject,
            &judge,
            render,
            judged,
            &self.missing_apis,
            failures,
        );
        self.memo.keep(&comparison);
        comparison
    }

    fn compare_for(&mut self, purpose: Purpose, freshness: Freshness) -> Comparison {
        self.compare(&Request {
            sources: self.app.spec.effective_sources().into_owned(),
            revisions: vec!["abc".into()],
            local_manifests: Vec::new(),
            freshness,
            purpose,
        })
    }
}

#[test]
fn each_resource_is_synced_drifted_missing_or_extra() {
    let mut shop = Shop::new(json!({}));
    shop.git = Ok(vec![("same", "1"), ("drifted", "1"), ("missing", "1")]);
    shop.live = vec![("same", "1"), ("drifted", "2"), ("extra", "1")];
    let comparison = shop.compare_for(Purpose::Resync, Freshness::Cached);
    let rows = comparison.pairs.iter().map(|Pair { status, .. }| {
        format!(
            "{} {} {}",
            status.name,
            status.status.unwrap(),
            status.requires_pruning
        )
    });
    assert_eq!(
        rows.collect::<Vec<_>>(),
        [
            "drifted OutOfSync false",
            "extra OutOfSync true",
            "missing OutOfSync false",
            "same Synced false"
        ]
    );
    assert_eq!(comparison.sync, SyncStatus::OutOfSync);
}

#[test]
fn a_failed_render_is_unknown_and_never_an_empty_one() {
    let mut shop = Shop::new(json!({}));
    shop.git = Err(Failure::Other("no such path".into()));
    let comparison = shop.compare_for(Purpose::Resync, Freshness::Cached);
    assert_eq!(comparison.sync, SyncStatus::Unknown);
    assert_eq!(comparison.pairs[0].status.status, Some(SyncStatus::Unknown));
    assert!(comparison.conditions[0].is_error());
}

#[test]
fn only_what_has_changed_is_done_again() {
    let mut shop = Shop::new(json!({}));
    (shop.git, shop.live) = (
        Ok(vec![("a", "1"), ("b", "1")]),
        vec![("a", "1"), ("b", "1")],
    );
    let work = |shop: &mut Shop, purpose, freshness| {
        (shop.renders, shop.judgements) = (0, 0);
        shop.compare_for(purpose, freshness);
        (shop.renders, shop.judgements)
    };
    assert_eq!(
        work(&mut shop, Purpose::LiveChange, Freshness::Cached),
        (1, 2)
    );
    shop.live[1].1 = "2";
    assert_eq!(
        work(&mut shop, Purpose::LiveChange, Freshness::Cached),
        (0, 1)
    );
    assert_eq!(
        work(&mut shop, Purpose::Operation, Freshness::ResolveRevision),
        (0, 0)
    );
    assert_eq!(work(&mut shop, Purpose::Resync, Freshness::Cached), (1, 0));
    assert_eq!(work(&mut shop, Purpose::Requested, Freshness::Hard), (1, 2));
}

#[test]
fn a_missing_api_puts_off_only_the_prunes_that_could_depend_on_it() {
    for (tool, extra, waits) in [
        ("Directory", ("extra", "1"), false),
        ("Kustomize", ("extra", "1"), false),
        ("Helm", ("extra", "1"), true),
        ("Plugin", ("extra", "1"), true),
        ("Helm", ("v1.a.test", API_SERVICE), false),
        ("Helm", ("v1.b.a.test", API_SERVICE), true),
    ] {
        let mut shop = Shop::new(json!({}));
        (shop.tool, shop.missing_apis) = (tool, vec!["a.test".into()]);
        shop.live.push(extra);
        let comparison = shop.compare_for(Purpose::Resync, Freshness::Cached);
        assert_eq!(
            comparison.undiscovered_api.is_some(),
            waits,
            "{tool} {extra:?}"
        );
    }
}
