//! Certificates from OpenSSL, served by OpenSSL, and judged by kubectl beside Tiphys.

use std::path::PathBuf;

use tiphys_sandbox::{Port, Sandbox, programs};

use super::*;

const P256: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";
const P521: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-521";
const LEAF: &str = "-addext subjectAltName=IP:127.0.0.1";
const AUTHORITY: &str = "-addext basicConstraints=critical,CA:TRUE";

struct Shop {
    sandbox: Sandbox,
    openssl: PathBuf,
    folder: PathBuf,
}

impl Shop {
    /// Makes `FILE.crt` and `FILE.key`. `$` in the options is the folder.
    fn issue(&self, file: &str, subject: &str, options: &str) -> Result<()> {
        let words = format!(
            "req -x509 -config /dev/null -nodes -subj /CN={subject} -out $/{file}.crt -keyout $/{file}.key {options}"
        );
        self.openssl(&words)?.run()?.success().map(drop)
    }

    fn openssl(&self, words: &str) -> Result<tiphys_sandbox::Launch> {
        let words = words.replace('$', &self.folder.to_string_lossy());
        Ok(self
            .sandbox
            .launch(&self.openssl)?
            .args(words.split_whitespace()))
    }

    /// Serves `leaf`. Says whether kubectl accepts it, and what Tiphys says under TLS 1.2 and 1.3.
    async fn judge(&self, trusted: Option<&str>) -> Result<(bool, Vec<Option<String>>)> {
        let (mut kubectl_accepts, mut verdicts) = (false, Vec::new());
        let trusted = trusted.map(|name| self.folder.join(format!("{name}.crt")));
        // Go offers P-521 for the exchange of keys too, and a server may insist on it.
        for version in ["-tls1_2", "-tls1_3 -groups P-521"] {
            let port = Port::reserve()?;
            let address = port.address();
            let server = self.openssl(&format!(
                "s_server -accept {address} -cert $/leaf.crt -key $/leaf.key -cipher DEFAULT@SECLEVEL=0 -HTTP {version}"
            ))?;
            server.file(
                "version",
                "HTTP/1.0 200 OK\r\ncontent-length: 19\r\n\r\n{\"gitVersion\":\"v1\"}",
            )?;
            let _server = server.ready_on(address).start()?;
            let mut secret = ClusterSecret {
                server: format!("https://{address}"),
                ..ClusterSecret::default()
            };
            match &trusted {
                Some(path) => secret.config.tls.ca_data = std::fs::read(path)?,
                None => secret.config.tls.insecure = true,
            }
            let answer = Connection::new(&ConnectionConfig::for_secret(&secret)?)?
                .version()
                .await;
            verdicts.push(answer.err().map(|error| error.to_string()));
            if version != "-tls1_2" {
                let trust = (trusted.as_ref()).map_or("--insecure-skip-tls-verify".into(), |it| {
                    format!("--certificate-authority={}", it.display())
                });
                let kubectl = self.sandbox.launch("kubectl")?.args([
                    "get",
                    "--raw=/version",
                    "--token=a",
                    "--server",
                    &secret.server,
                    &trust,
                ]);
                kubectl_accepts = kubectl.run()?.code == Some(0);
            }
        }
        Ok((kubectl_accepts, verdicts))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_kubectl_accepts_is_accepted_unless_it_is_called_too_weak() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let shop = Shop {
        openssl: programs::package("openssl")?.join("openssl"),
        folder: sandbox.new_folder("certificates")?,
        sandbox,
    };
    for (file, subject, key) in [
        ("p256", "p256", P256),
        ("twin", "p256", P256),
        ("p521", "p521", P521),
        ("rsa", "rsa", "-newkey rsa:2048"),
        ("small", "small", "-newkey rsa:1024"),
    ] {
        shop.issue(file, subject, &format!("{key} {AUTHORITY}"))?;
    }
    let by = |name: &str| format!("-CA $/{name}.crt -CAkey $/{name}.key");
    let (p256, past) = (
        by("p256"),
        "-not_before 20200101000000Z -not_after 20210101000000Z",
    );
    let (elsewhere, weak) = (
        "-addext subjectAltName=DNS:other.test",
        "RSA key of 1024 bits, which is too weak",
    );
    let mut wrong = Vec::new();
    for (leaf, trusted, kubectl_accepts, refusal) in [
        (
            format!("{P256} {LEAF} {p256} -sha512"),
            Some("p256"),
            true,
            None,
        ),
        (
            format!("{P256} {LEAF} {} -sha512", by("p521")),
            Some("p521"),
            true,
            None,
        ),
        (format!("{P521} {LEAF} {p256}"), Some("p256"), true, None),
        (
            format!("{P256} {LEAF} {AUTHORITY} {p256}"),
            Some("p256"),
            true,
            None,
        ),
        (
            format!("{P256} {LEAF} {AUTHORITY} {}", by("twin")),
            Some("p256"),
            false,
            Some("invalid peer certificate"),
        ),
        (
            format!("{P256} {LEAF} {AUTHORITY} {p256} {past}"),
            Some("p256"),
            false,
            Some("expired"),
        ),
        (
            format!("{P256} {elsewhere} {AUTHORITY} {p256}"),
            Some("p256"),
            false,
            Some("not valid for name"),
        ),
        (
            format!("{P256} {LEAF} {AUTHORITY} -sha1"),
            Some("leaf"),
            true,
            None,
        ),
        (
            format!("{P256} {LEAF} {AUTHORITY} {past}"),
            Some("leaf"),
            false,
            Some("expired"),
        ),
        (
            format!("{P256} {elsewhere} {AUTHORITY}"),
            Some("leaf"),
            false,
            Some("not valid for name"),
        ),
        (format!("{P256} -x509v1"), None, true, None),
        (
            format!("{P256} -x509v1 {p256}"),
            Some("p256"),
            false,
            Some("names no host"),
        ),
        (
            format!("{P256} {LEAF} {} -sha1", by("rsa")),
            Some("rsa"),
            false,
            Some("SHA-1 or MD5, which is too weak"),
        ),
        (
            format!("{P256} {LEAF} {}", by("small")),
            Some("small"),
            true,
            Some(weak),
        ),
        (
            format!("-newkey rsa:1024 {LEAF} {p256}"),
            Some("p256"),
            true,
            Some(weak),
        ),
    ] {
        shop.issue("leaf", "leaf", &leaf)?;
        let (accepted, verdicts) = shop.judge(trusted).await?;
        let is_right = |verdict: &Option<String>| match (verdict, refusal) {
            (Some(verdict), Some(part)) => verdict.contains(part),
            (verdict, part) => verdict.is_none() && part.is_none(),
        };
        if accepted != kubectl_accepts || !verdicts.iter().all(is_right) {
            wrong.push(format!("{leaf}: kubectl {accepted}, Tiphys {verdicts:?}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    Ok(())
}
