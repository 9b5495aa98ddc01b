//! Which proxy leads to a server, by Go's rules.

use std::fmt;
use std::net::IpAddr;

use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use ipnet::IpNet;

pub(super) struct Proxy {
    pub intercept: Intercept,
    /// The variable that names it, unless it is configured for this server.
    variable: Option<&'static str>,
}

impl Proxy {
    /// A configured proxy always applies. The variables never apply to this machine.
    pub fn choose(
        server: &Uri,
        configured: Option<&Uri>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Option<Self> {
        let through = |proxy: String, variable| {
            let intercept = Matcher::builder().all(proxy).build().intercept(server)?;
            Some(Self {
                intercept,
                variable,
            })
        };
        if let Some(proxy) = configured {
            return through(proxy.to_string(), None);
        }
        let either_case = |name: &str| {
            let set = |name: &str| variable(name).filter(|value| !value.is_empty());
            set(name).or_else(|| set(&name.to_lowercase()))
        };
        let (name, usual_port) = match server.scheme_str() {
            Some("http") => ("HTTP_PROXY", 80),
            _ => ("HTTPS_PROXY", 443),
        };
        let host = server.host()?.trim_matches(['[', ']']).to_lowercase();
        let port = server.port_u16().unwrap_or(usual_port);
        let exempt = either_case("NO_PROXY").unwrap_or_default().to_lowercase();
        let is_direct = host == "localhost"
            || address(&host).is_some_and(|it| it.is_loopback())
            || exempt
                .split(',')
                .any(|entry| covers(entry.trim(), &host, port));
        through(either_case(name).filter(|_| !is_direct)?, Some(name))
    }
}

/// Without its password.
impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let uri = self.intercept.uri().to_string();
        write!(f, "the proxy {}", uri.trim_end_matches('/'))?;
        match self.variable {
            Some(name) => write!(f, " (from {name}; NO_PROXY does not cover this server)"),
            None => Ok(()),
        }
    }
}

/// Whether one entry of `NO_PROXY` exempts a server.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    if let Ok(network) = entry.parse::<IpNet>() {
        return address(host).is_some_and(|it| network.contains(&it));
    }
    let pattern = match entry.rsplit_once(':') {
        // Without brackets, the colons of an IPv6 address do not part it from a port.
        Some((pattern, only)) if pattern.ends_with(']') || !pattern.contains(':') => {
            if !only.is_empty() && only != port.to_string() {
                return false;
            }
            pattern.trim_matches(['[', ']'])
        }
        _ => entry,
    };
    if let Some(host) = address(host) {
        return address(pattern) == Some(host);
    }
    match pattern.strip_prefix("*.").or(pattern.strip_prefix('.')) {
        Some(domain) => host.ends_with(&format!(".{domain}")),
        None => !pattern.is_empty() && (host == pattern || host.ends_with(&format!(".{pattern}"))),
    }
}

fn address(text: &str) -> Option<IpAddr> {
    Some(text.parse::<IpAddr>().ok()?.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(server: &str, configured: Option<&str>, exempt: &str) -> Option<String> {
        let variable = |name: &str| match name {
            "https_proxy" => Some("bob:hunter2@env.test:3128".to_owned()),
            "NO_PROXY" => Some(exempt.to_owned()),
            _ => None,
        };
        let configured = configured.map(|url| url.parse().unwrap());
        Proxy::choose(&server.parse().unwrap(), configured.as_ref(), variable)
            .map(|it| it.to_string())
    }

    #[test]
    fn a_proxy_is_named_with_its_origin_and_without_its_password() {
        assert_eq!(
            choose("https://a.test", None, "").unwrap(),
            "the proxy http://env.test:3128 (from HTTPS_PROXY; NO_PROXY does not cover this server)"
        );
        assert_eq!(
            choose(
                "https://127.0.0.1:6443",
                Some("socks5://u:p@own.test:1080"),
                "*"
            )
            .unwrap(),
            "the proxy socks5://own.test:1080"
        );
        for direct in [
            "http://a.test",
            "https://127.0.0.1:6443",
            "https://localhost",
            "https://[::1]",
        ] {
            assert_eq!(choose(direct, None, ""), None);
        }
    }

    #[test]
    fn no_proxy_is_read_as_by_go() {
        for (exempt, direct, proxied) in [
            ("*", "a.test 10.1.2.3 [fd00::1]", ""),
            (
                "corp.test",
                "corp.test a.corp.test:6443 A.Corp.Test",
                "notcorp.test",
            ),
            (".corp.test", "a.b.corp.test", "corp.test"),
            ("x, *.Corp.test ,", "a.corp.test", "corp.test other.test"),
            ("a.test:6443", "a.test:6443 b.a.test:6443", "a.test"),
            ("a.test:443", "a.test", "a.test:6443"),
            ("10.1.2.3", "10.1.2.3:6443", "10.1.2.30 110.1.2.3"),
            ("10.1.2.3:6443", "10.1.2.3:6443", "10.1.2.3"),
            (
                "10.0.0.1/8,fd00::/8",
                "10.1.2.3 [fd00::1]:6443",
                "11.1.2.3 a.test",
            ),
            ("fd00::1", "[fd00:0::1]:6443", "[fd00::2]"),
            ("[fd00::1]:6443", "[fd00::1]:6443", "[fd00::1]"),
            (",,:443", "", "a.test a.test."),
        ] {
            for (hosts, is_proxied) in [(direct, false), (proxied, true)] {
                for host in hosts.split_whitespace() {
                    let proxy = choose(&format!("https://{host}"), None, exempt);
                    assert_eq!(proxy.is_some(), is_proxied, "{host} under {exempt}");
                }
            }
        }
    }
}
