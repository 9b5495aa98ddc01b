//! Every way of proving who we are, and of getting there.

use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::future::try_join_all;
use tiphys_argocd::{ExecConfig, Secret};

use super::front::{Front, Verdict};
use super::*;

async fn list(connection: &Connection, place: &Place) -> Result<(), String> {
    let listed = connection
        .list(&Resource::secrets().within(&place.namespace))
        .await;
    listed.map(drop).map_err(|error| error.to_string())
}

/// A plugin that prints whatever was last granted, and counts its runs.
struct Plugin(PathBuf);

impl Plugin {
    fn install(place: &mut Place) -> Result<Self> {
        let folder = place.cluster.sandbox().new_folder("plugin")?;
        let script = r#"cd "$FOLDER" && echo "$KUBERNETES_EXEC_INFO" >> runs && cat credential"#;
        place.secret.config.bearer_token = "the plugin comes first".into();
        place.secret.config.exec = Some(ExecConfig {
            command: "sh".into(),
            args: Secret::new(vec!["-c".into(), script.into()]),
            env: Secret::new([("FOLDER".into(), folder.display().to_string())].into()),
            api_version: "client.authentication.k8s.io/v1".into(),
            ..ExecConfig::default()
        });
        Ok(Self(folder))
    }

    fn grant(&self, status: Value) -> Result<()> {
        Ok(std::fs::write(
            self.0.join("credential"),
            json!({"status": status}).to_string(),
        )?)
    }

    fn runs(&self) -> usize {
        std::fs::read_to_string(self.0.join("runs"))
            .unwrap_or_default()
            .matches(r#""interactive":false"#)
            .count()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn tokens_certificates_and_tls_settings_are_honoured() -> Result<()> {
    let mut place = Place::new()?;
    let client = place
        .cluster
        .sandbox()
        .certificate("alice", "system:masters")?;
    let original = place.secret.clone();
    let mut check = async |edit: &dyn Fn(&mut tiphys_argocd::ClusterConfig),
                           expected: Option<&str>| {
        place.secret = original.clone();
        edit(&mut place.secret.config);
        let outcome = match place.connect() {
            Ok(connection) => list(&connection, &place).await,
            Err(error) => Err(error.to_string()),
        };
        match (&outcome, expected) {
            (Ok(()), None) => {}
            (Err(error), Some(part)) if error.contains(part) && !error.contains("hunter2") => {}
            _ => panic!("expected {expected:?}, got {outcome:?}"),
        }
    };
    check(&|_| (), None).await;
    check(
        &|config| config.bearer_token = "hunter2".into(),
        Some("Unauthorized"),
    )
    .await;
    check(&|config| config.tls.server_name = "localhost".into(), None).await;
    check(
        &|config| config.tls.server_name = "other.test".into(),
        Some("not valid for name"),
    )
    .await;
    check(
        &|config| config.tls.ca_data = client.certificate.clone().into(),
        Some("UnknownIssuer"),
    )
    .await;
    check(
        &|config| (config.tls.insecure, config.tls.ca_data) = (true, Vec::new()),
        None,
    )
    .await;
    check(
        &|config| config.tls.insecure = true,
        Some("insecure flag is not allowed"),
    )
    .await;
    check(
        &|config| config.proxy_url = "ftp://a:hunter2@127.0.0.1".into(),
        Some("the proxy must be a URL"),
    )
    .await;
    let with_key = |config: &mut tiphys_argocd::ClusterConfig, key: &str| {
        config.bearer_token = Secret::default();
        config.tls.cert_data = client.certificate.clone().into();
        config.tls.key_data = Secret::new(key.into());
    };
    check(&|config| with_key(config, &client.key), None).await;
    check(
        &|config| with_key(config, "hunter2"),
        Some("the client key is not in PEM form"),
    )
    .await;
    Ok(())
}

/// `openssl req -x509` makes these, and Go accepts them.
#[tokio::test(flavor = "multi_thread")]
async fn a_gateway_may_be_its_own_authority() -> Result<()> {
    let self_signed = || -> Result<_> {
        let (mut params, key) = (
            rcgen::CertificateParams::new(["127.0.0.1".to_owned()])?,
            rcgen::KeyPair::generate()?,
        );
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        Ok(tiphys_sandbox::KeyAndCertificate {
            certificate: params.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })
    };
    let (own, other) = (self_signed()?, self_signed()?);
    let gateway = Front::tls(&own).await?;
    for (trusted, is_accepted) in [(own, true), (other, false)] {
        let mut secret = ClusterSecret {
            server: format!("https://{}", gateway.address),
            ..ClusterSecret::default()
        };
        secret.config.tls.ca_data = trusted.certificate.into();
        let version = Connection::new(&ConnectionConfig::for_secret(&secret)?)?
            .version()
            .await;
        assert_eq!(version.is_ok(), is_accepted, "{version:?}");
    }
    Ok(())
}

/// API servers no longer take passwords, but the gateways in front of some do.
#[tokio::test(flavor = "multi_thread")]
async fn a_password_reaches_a_gateway_under_a_path() -> Result<()> {
    let mut place = Place::new()?;
    let (basic, bearer) = (
        format!("Basic {}", BASE64_STANDARD.encode("bob:hunter2")),
        format!("Bearer {}", place.cluster.token()),
    );
    let _gateway = Front::gateway(&mut place, move |head| {
        match head.contains(" /k8s/clusters/c1/api/") {
            true => Verdict::Pass(
                head.replace(&basic, &bearer)
                    .replace("/k8s/clusters/c1", ""),
            ),
            false => Verdict::Refuse(404),
        }
    })
    .await?;
    place.secret.server += "/k8s/clusters/c1";
    let config = &mut place.secret.config;
    (config.username, config.password, config.bearer_token) =
        ("bob".into(), "hunter2".into(), Secret::default());
    assert_eq!(list(&place.connect()?, &place).await, Ok(()));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn http_https_and_socks5_proxies_carry_the_connection() -> Result<()> {
    let mut place = Place::new()?;
    let target = place.cluster.address();

    let proxy = Front::http_proxy(target).await?;
    place.secret.config.proxy_url = Secret::new(format!("http://bob:p%40ss@{}", proxy.address));
    assert_eq!(list(&place.connect()?, &place).await, Ok(()));
    assert_eq!(
        (
            proxy.count(&format!("CONNECT {target} ")),
            proxy.count(&BASE64_STANDARD.encode("bob:p@ss"))
        ),
        (1, 1)
    );

    let closed = tiphys_sandbox::Port::reserve()?;
    place.secret.config.proxy_url = Secret::new(format!("http://bob:hunter2@{}", closed.address()));
    let failure = list(&place.connect()?, &place).await.unwrap_err();
    let named = format!("through the proxy http://{}: ", closed.address());
    assert!(
        failure.contains(&named) && !failure.contains("hunter2"),
        "{failure}"
    );

    let proxy = Front::https_proxy(
        target,
        &place.cluster.sandbox().certificate("proxy", "none")?,
    )
    .await?;
    place.secret.config.proxy_url = Secret::new(format!("https://{}", proxy.address));
    assert_eq!(
        (
            list(&place.connect()?, &place).await,
            proxy.count("CONNECT ")
        ),
        (Ok(()), 1)
    );

    let proxy = Front::socks5_proxy(target).await?;
    place.secret.config.proxy_url = Secret::new(format!("socks5://bob:p%40ss@{}", proxy.address));
    assert_eq!(list(&place.connect()?, &place).await, Ok(()));
    assert_eq!(
        *proxy.greetings.lock(),
        [format!("bob:p@ss {}", target.port())]
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plugin_runs_again_when_its_credential_expires_and_not_before() -> Result<()> {
    let mut place = Place::new()?;
    let plugin = Plugin::install(&mut place)?;
    plugin.grant(
        json!({"token": place.cluster.token(), "expirationTimestamp": jiff::Timestamp::now()}),
    )?;
    let connection = place.connect()?;
    assert_eq!(
        (list(&connection, &place).await, plugin.runs()),
        (Ok(()), 1)
    );

    let client = place
        .cluster
        .sandbox()
        .certificate("alice", "system:masters")?;
    plugin.grant(json!({"clientCertificateData": client.certificate, "clientKeyData": client.key, "expirationTimestamp": "2100-01-01T00:00:00Z"}))?;
    until(
        async || (list(&connection, &place).await.unwrap(), plugin.runs()),
        |(_, runs)| *runs == 2,
    )
    .await;
    assert_eq!(
        (list(&connection, &place).await, plugin.runs()),
        (Ok(()), 2)
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn many_refused_requests_share_one_renewal() -> Result<()> {
    let mut place = Place::new()?;
    let plugin = Plugin::install(&mut place)?;
    let (first, valid) = (
        place.cluster.sandbox().identity("first")?.token,
        Arc::new(Mutex::new(true)),
    );
    plugin.grant(json!({"token": first}))?;
    let still_valid = valid.clone();
    let revoking = move |head: String| {
        if head.contains(&first) && !*still_valid.lock() {
            Verdict::Refuse(401)
        } else {
            Verdict::Pass(head)
        }
    };
    let _gateway = Front::gateway(&mut place, revoking).await?;
    let connection = place.connect()?;
    assert_eq!(list(&connection, &place).await, Ok(()));

    plugin.grant(json!({"token": place.cluster.token()}))?;
    *valid.lock() = false;
    assert_eq!(
        try_join_all((0..30).map(|_| list(&connection, &place)))
            .await
            .map(drop),
        Ok(())
    );
    assert_eq!(plugin.runs(), 2);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failing_plugin_is_named_and_its_arguments_are_not() -> Result<()> {
    let mut place = Place::new()?;
    let mut check = async |command: &str, expected: &str| {
        let args = Secret::new(vec!["-c".into(), "echo hunter2; exit 3".into()]);
        place.secret.config.exec = Some(ExecConfig {
            command: command.into(),
            args,
            install_hint: "Get it".into(),
            ..ExecConfig::default()
        });
        assert_eq!(
            list(&place.connect().unwrap(), &place).await,
            Err(expected.into())
        );
    };
    check(
        "sh",
        "getting credentials: exec: executable sh failed with exit code 3",
    )
    .await;
    check(
        "no-such-plugin",
        "getting credentials: exec: executable no-such-plugin not found\n\nGet it",
    )
    .await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rotated_token_file_is_read_again() -> Result<()> {
    let place = Place::new()?;
    let file = place.cluster.sandbox().new_folder("pod")?.join("token");
    let kubeconfig = json!({
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": {
            "server": place.cluster.url(),
            "certificate-authority-data": BASE64_STANDARD.encode(place.cluster.sandbox().authority()),
        }}],
        "users": [{"name": "a", "user": {"tokenFile": file}}],
    });
    std::fs::write(file.with_file_name("config"), kubeconfig.to_string())?;
    let config = ConnectionConfig::load(&Overrides {
        kubeconfig: Some(file.with_file_name("config")),
        ..Overrides::default()
    })?;
    let connection = Connection::new(&config)?;
    std::fs::write(&file, "expired")?;
    assert_eq!(list(&connection, &place).await, Err("Unauthorized".into()));
    std::fs::write(&file, format!("{}\n", place.cluster.token()))?;
    until(async || list(&connection, &place).await, Result::is_ok)
        .await
        .unwrap();
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plugin_is_told_of_its_cluster_only_if_it_asks() -> Result<()> {
    let mut place = Place::new()?;
    let plugin = Plugin::install(&mut place)?;
    plugin.grant(json!({"token": place.cluster.token()}))?;
    for is_asked in [false, true] {
        let exec = place.secret.config.exec.as_mut().unwrap();
        (exec.provide_cluster_info, exec.config) = (is_asked, Secret::new(Some(json!({"id": 7}))));
        assert_eq!(list(&place.connect()?, &place).await, Ok(()));
        let runs = std::fs::read_to_string(plugin.0.join("runs"))?;
        let told: Value = runs.lines().last().unwrap_or_default().parse()?;
        let cluster = &told["spec"]["cluster"];
        assert_eq!(cluster["config"] == json!({"id": 7}), is_asked);
        assert_eq!(cluster["server"] == *place.secret.server, is_asked);
    }
    Ok(())
}
