//! How traffic passes through the objects of the Gateway API.

use std::collections::BTreeSet;

use serde_json::Value;
use tiphys_object::{Manifest, Str};

use super::Reference;
use super::networking::Address;

pub(super) const GROUP: &str = "gateway.networking.k8s.io";

pub(super) fn is_route(kind: &str) -> bool {
    matches!(
        kind,
        "HTTPRoute" | "GRPCRoute" | "TCPRoute" | "TLSRoute" | "UDPRoute"
    )
}

pub(super) fn addresses(gateway: &Value) -> Box<[Address]> {
    let address = |entry: &Value| match (entry.str_at(&["type"]), entry.str_at(&["value"])) {
        (_, "") => None,
        ("Hostname", name) => Some(Address::Hostname(name.into())),
        ("IPAddress" | "", ip) => Some(Address::Ip(ip.into())),
        _ => None,
    };
    let entries = gateway.list_at(&["status", "addresses"]);
    entries.iter().filter_map(address).collect()
}

/// A listener without a host name of its own is reached at each address.
pub(super) fn urls(gateway: &Value, addresses: &[Address]) -> BTreeSet<Str> {
    let mut urls = BTreeSet::new();
    for listener in gateway.list_at(&["spec", "listeners"]) {
        let (scheme, usual_port) = match listener.str_at(&["protocol"]) {
            "HTTPS" | "TLS" => ("https", 443),
            _ => ("http", 80),
        };
        let port = listener
            .i64_at(&["port"])
            .filter(|port| *port != usual_port);
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();
        let hosts = match listener.str_at(&["hostname"]) {
            "" | "*" => addresses.iter().map(Address::as_str).collect(),
            own => vec![own],
        };
        urls.extend(hosts.into_iter().map(|host| match host.contains(':') {
            true => Str::from(format!("{scheme}://[{host}]{port}")),
            false => Str::from(format!("{scheme}://{host}{port}")),
        }));
    }
    urls
}

/// A route's Gateways and backends.
pub(super) fn route_targets(route: &Value) -> Box<[Reference]> {
    let parents = route.list_at(&["spec", "parentRefs"]).iter();
    let rules = route.list_at(&["spec", "rules"]).iter();
    let backends = rules.flat_map(|rule| rule.list_at(&["backendRefs"]));
    let targets =
        (parents.map(|it| (it, GROUP, "Gateway"))).chain(backends.map(|it| (it, "", "Service")));
    let targets = targets.map(|(target, usual_group, usual_kind)| {
        let named = |field: &str| target[field].as_str().filter(|it| !it.is_empty());
        [
            target["group"].as_str().unwrap_or(usual_group),
            named("kind").unwrap_or(usual_kind),
            named("namespace").unwrap_or(route.namespace()),
            target.str_at(&["name"]),
        ]
    });
    let reference = |[group, kind, namespace, name]: [&str; 4]| Reference {
        group: group.into(),
        kind: kind.into(),
        namespace: namespace.into(),
        name: name.into(),
        ..Reference::default()
    };
    let named = BTreeSet::from_iter(targets.filter(|[.., name]| !name.is_empty()));
    named.into_iter().map(reference).collect()
}
