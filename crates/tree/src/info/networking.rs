//! How traffic reaches an object: selectors, backends, addresses and links.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;
use tiphys_object::{Gvk, Manifest, Str};

use super::{Reference, StringMap, gateway};

pub(crate) const LINK_PREFIX: &str = "link.argocd.argoproj.io/";

#[derive(Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Networking {
    #[serde(skip_serializing_if = "StringMap::is_empty")]
    target_labels: StringMap,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    target_refs: Box<[Reference]>,
    #[serde(skip_serializing_if = "StringMap::is_empty")]
    labels: StringMap,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    ingress: Box<[Address]>,
    #[serde(rename = "externalURLs", skip_serializing_if = "Vec::is_empty")]
    pub external_urls: Vec<Str>,
}

#[derive(Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Address {
    Hostname(Str),
    Ip(Str),
}

impl Address {
    pub fn as_str(&self) -> &str {
        let (Self::Hostname(text) | Self::Ip(text)) = self;
        text
    }
}

pub(super) fn of(object: &Value, gvk: &Gvk) -> Option<Networking> {
    let mut networking = Networking {
        external_urls: links(object),
        ..Networking::default()
    };
    let workload = || object.at(&["spec", "workloadSelector", "labels"]);
    match (gvk.group.as_str(), gvk.kind.as_str()) {
        ("", "Pod") => networking.labels = StringMap::of(object.at(&["metadata", "labels"])),
        ("", "Service") => {
            networking.target_labels = StringMap::of(object.at(&["spec", "selector"]));
            if object.str_at(&["spec", "type"]) == "LoadBalancer" {
                networking.ingress = addresses(object);
            }
        }
        ("extensions" | "networking.k8s.io", "Ingress") => {
            networking.ingress = addresses(object);
            networking.target_refs = ingress_backends(object);
            if wants_default_links(object) {
                let urls = ingress_urls(object, &networking.ingress);
                networking.external_urls.extend(urls);
            }
        }
        (gateway::GROUP, "Gateway") => {
            networking.ingress = gateway::addresses(object);
            if wants_default_links(object) {
                let urls = gateway::urls(object, &networking.ingress);
                networking.external_urls.extend(urls);
            }
        }
        (gateway::GROUP, kind) if gateway::is_route(kind) => {
            networking.target_refs = gateway::route_targets(object)
        }
        ("networking.istio.io", "VirtualService") => {
            networking.target_refs = istio_backends(object)
        }
        // Argo CD's `populateIstioServiceEntryInfo` drops the links.
        ("networking.istio.io", "ServiceEntry") if workload().is_some() => {
            networking = Networking {
                target_labels: StringMap::of(workload()),
                target_refs: [target("Pod", "", "")].into(),
                ..Networking::default()
            };
        }
        _ if networking.external_urls.is_empty() => return None,
        _ => {}
    }
    Some(networking)
}

fn wants_default_links(object: &Value) -> bool {
    let suppressed = object.annotation("argocd.argoproj.io/ignore-default-links");
    suppressed.and_then(tiphys_argocd::go::parse_bool) != Some(true)
}

/// Link annotations, each `URL` or `title|URL`.
fn links(object: &Value) -> Vec<Str> {
    let annotations = object
        .at(&["metadata", "annotations"])
        .and_then(Value::as_object);
    annotations
        .into_iter()
        .flatten()
        .filter(|(key, _)| key.starts_with(LINK_PREFIX))
        .filter_map(|(_, link)| link.as_str())
        .filter(|link| is_web_url(link.split_once('|').map_or(link, |(_, url)| url)))
        .map(Str::from)
        .collect()
}

/// The UI makes these clickable, so no other scheme may pass. The rest of the test is as loose
/// as Go's URL parser, which takes much that a browser would not.
fn is_web_url(url: &str) -> bool {
    let Some((scheme, rest)) = url.split_once(':') else {
        return url.is_empty();
    };
    let before_query = rest.split('?').next().unwrap_or_default();
    let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    let authority = rest
        .strip_prefix("//")
        .and_then(|rest| rest.split(['/', '?', '#']).next());
    let host = authority
        .and_then(|authority| authority.rsplit('@').next())
        .unwrap_or_default();
    let port = host.rsplit(']').next().and_then(|end| end.rsplit_once(':'));
    (scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https"))
        && !url.contains(|c: char| c.is_ascii_control())
        && !host.contains([' ', '\\', '^', '`', '{', '|', '}'])
        && port.is_none_or(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()))
        && before_query.split('%').skip(1).all(is_escape)
}

fn addresses(object: &Value) -> Box<[Address]> {
    let address = |entry: &Value| {
        let field = |name| entry[name].as_str().map(Str::from);
        field("hostname")
            .map(Address::Hostname)
            .or_else(|| field("ip").map(Address::Ip))
    };
    let entries = object.list_at(&["status", "loadBalancer", "ingress"]);
    entries.iter().filter_map(address).collect()
}

/// `spec.defaultBackend` is not among them: Argo CD knows only its older name.
fn ingress_backends(ingress: &Value) -> Box<[Reference]> {
    let rules = ingress.list_at(&["spec", "rules"]).iter();
    let paths = rules.flat_map(|rule| rule.list_at(&["http", "paths"]));
    let names = paths.chain(ingress.get("spec")).filter_map(|holder| {
        let backend = holder.get("backend")?;
        let name = backend
            .at(&["service", "name"])
            .or(backend.get("serviceName"));
        name?.as_str()
    });
    services(names.map(|name| (ingress.namespace(), name)))
}

fn ingress_urls(ingress: &Value, addresses: &[Address]) -> BTreeSet<Str> {
    // Any certificate makes every host https: Argo CD does not look at the hosts it is for.
    let mut certificates = ingress.list_at(&["spec", "tls"]).iter();
    let secure = certificates.any(|tls| !tls["secretName"].is_null());
    let scheme = if secure { "https" } else { "http" };
    let addresses = addresses.iter().map(Address::as_str);
    let mut urls = BTreeSet::new();
    for rule in ingress.list_at(&["spec", "rules"]) {
        let mut hosts = [rule.str_at(&["host"])]
            .into_iter()
            .chain(addresses.clone());
        let Some(host) = hosts.find(|host| !host.is_empty()) else {
            continue;
        };
        urls.extend(rule.list_at(&["http", "paths"]).iter().map(|entry| {
            let path = entry.str_at(&["path"]);
            Str::from(format!(
                "{scheme}://{host}{}",
                path.strip_suffix('*').unwrap_or(path)
            ))
        }));
    }
    urls
}

fn istio_backends(service: &Value) -> Box<[Reference]> {
    let rules = service.list_at(&["spec", "http"]).iter();
    let routes = rules.flat_map(|rule| rule.list_at(&["route"]));
    services(routes.filter_map(|route| {
        let mut parts = route.at(&["destination", "host"])?.as_str()?.split('.');
        let name = parts.next()?;
        Some((parts.next().unwrap_or(service.namespace()), name))
    }))
}

fn services<'a>(names: impl Iterator<Item = (&'a str, &'a str)>) -> Box<[Reference]> {
    let names: BTreeSet<_> = names.collect();
    let service = |(namespace, name)| target("Service", namespace, name);
    names.into_iter().map(service).collect()
}

fn target(kind: &str, namespace: &str, name: &str) -> Reference {
    Reference {
        kind: kind.into(),
        namespace: namespace.into(),
        name: name.into(),
        ..Reference::default()
    }
}
