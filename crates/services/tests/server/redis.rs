use std::time::Duration;

use tiphys_ownership::testing::{permit, revoke};
use tiphys_sandbox::{Port, Process, Result, Sandbox, json, wait_until};
use tiphys_services::*;

use super::certificates;

const TREE: &str = "app|resources-tree|web|1.8.3.gz";

fn login(username: &str, password: &str) -> Login {
    Login {
        username: username.to_owned(),
        password: password.into(),
    }
}

fn config(server: &tiphys_sandbox::Redis) -> RedisConfig {
    RedisConfig {
        address: server.address().to_string(),
        login: login("", server.password()),
        ..RedisConfig::default()
    }
}

/// A server or sentinel with these lines of configuration, where `PORT` is its port.
fn valkey(sandbox: &Sandbox, program: &str, lines: &str) -> Result<(Process, Port)> {
    let port = Port::reserve()?;
    let launch = sandbox.launch(program)?;
    let lines = lines.replace("PORT", &port.number().to_string());
    let file = launch.file("valkey.conf", format!("bind 127.0.0.1\n{lines}"))?;
    Ok((launch.arg(file).ready_on(port.address()).start()?, port))
}

fn ask<T: ::redis::FromRedisValue>(url: &str, words: &[&str]) -> Result<T> {
    let mut connection = ::redis::Client::open(url)?.get_connection()?;
    Ok(::redis::Cmd::new().arg(words).query(&mut connection)?)
}

async fn write(redis: &Redis) -> Result<(), RedisError> {
    redis
        .set_cluster_info(&permit(), "https://a", &Json::of(&1))
        .await
}

async fn next_loss(losses: &mut tokio::sync::watch::Receiver<u64>) -> Result<()> {
    Ok(tokio::time::timeout(Duration::from_secs(120), losses.changed()).await??)
}

#[tokio::test]
async fn documents_are_stored_once_and_announced() -> Result<()> {
    let server = tiphys_sandbox::Redis::start(&Sandbox::new()?)?;
    let (redis, permit, mut written) = (Redis::new(config(&server))?, permit(), Written::default());
    let mut listener = server.connect()?;
    let mut channel = listener.as_pubsub();
    channel.subscribe("app|managed-resources|web|1.8.3")?;
    let noise: String = (0..300_000).map(|_| fastrand::alphanumeric()).collect();
    let (tree, managed) = ([Json::of(&"first"), Json::of(&"second")], Json::of(&noise));
    let mut set = async |tree, managed| {
        redis
            .set_application(&permit, "web", &mut written, tree, managed)
            .await
    };

    assert_eq!(set(Some(&tree), Some(&managed)).await?, Presence::Complete);
    channel.get_message()?;
    assert_eq!(server.tree("web")?, Some(json!("first")));
    assert_eq!(server.tree("web|1")?, Some(json!("second")));
    assert_eq!(server.managed_resources("web")?, Some(json!(noise)));

    server.command::<()>(&["EXPIRE", TREE, "100"])?;
    assert_eq!(set(Some(&tree), None).await?, Presence::Complete);
    assert!(server.command::<i64>(&["TTL", TREE])? > 3000);
    let calls: String = server.command(&["INFO", "commandstats"])?;
    assert!(calls.contains("cmdstat_publish:calls=1,"), "{calls}");

    server.command::<()>(&["DEL", TREE])?;
    assert_eq!(set(Some(&tree), None).await?, Presence::Incomplete);
    assert_eq!(server.tree("web")?, Some(json!("first")));

    redis
        .clear_application(&permit, "web", &mut written)
        .await?;
    assert_eq!(
        (server.tree("web")?, server.managed_resources("web")?),
        (Some(json!({})), None)
    );
    redis.delete_application(&permit, "web").await?;
    assert_eq!(server.tree("web")?, None);
    Ok(())
}

#[tokio::test]
async fn nothing_is_written_without_a_valid_permit() -> Result<()> {
    let server = tiphys_sandbox::Redis::start(&Sandbox::new()?)?;
    let (redis, permit) = (Redis::new(config(&server))?, permit());
    revoke(&permit);
    let outcome = redis
        .clear_application(&permit, "web", &mut Written::default())
        .await;
    assert!(matches!(outcome, Err(RedisError::NotOwner(_))));
    assert_eq!(server.tree("web")?, None);
    Ok(())
}

#[tokio::test]
async fn an_emptied_or_restarted_redis_is_reported() -> Result<()> {
    let server = tiphys_sandbox::Redis::start(&Sandbox::new()?)?;
    let redis = Redis::new(config(&server))?;
    let mut losses = redis.losses();
    write(&redis).await?;
    assert!(!losses.has_changed()?);
    server.command::<()>(&["FLUSHALL"])?;
    next_loss(&mut losses).await?;

    server.process().kill();
    while !matches!(write(&redis).await, Err(RedisError::Down(_))) {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    server.process().restart()?;
    next_loss(&mut losses).await?;
    write(&redis).await?;
    assert_eq!(server.cluster_info("https://a")?, Some(json!(1)));
    Ok(())
}

#[tokio::test]
async fn a_user_a_database_and_plain_values_can_be_chosen() -> Result<()> {
    let lines = "port PORT\nuser default off\nuser argo on >hunter2 ~* &* +@all";
    let (_server, port) = valkey(&Sandbox::new()?, "valkey-server", lines)?;
    let connect = |password| {
        Redis::new(RedisConfig {
            address: port.address().to_string(),
            login: login("argo", password),
            database: 3,
            compression: Compression::None,
            ..RedisConfig::default()
        })
    };
    write(&connect("hunter2")?).await?;
    let url = format!("redis://argo:hunter2@{}/3", port.address());
    assert_eq!(
        ask::<String>(&url, &["GET", "cluster|info|https://a|1.8.3"])?,
        "1\n"
    );
    let refusal = write(&connect("hunter3")?).await.unwrap_err().to_string();
    assert!(
        refusal.contains("WRONGPASS") && !refusal.contains("hunter"),
        "{refusal}"
    );
    Ok(())
}

#[tokio::test]
async fn a_needless_password_and_an_acl_for_argo_cds_keys_are_no_obstacle() -> Result<()> {
    let keys = "~app|resources-tree|*|1.8.3.gz ~app|managed-resources|* ~cluster|info|*";
    let lines = format!("port PORT\nuser argo on >hunter2 {keys} &app|* +@all");
    let (_server, port) = valkey(&Sandbox::new()?, "valkey-server", &lines)?;
    for username in ["", "argo"] {
        let redis = Redis::new(RedisConfig {
            address: port.address().to_string(),
            login: login(username, "hunter2"),
            ..RedisConfig::default()
        })?;
        let (tree, mut written) = ([Json::of(&1)], Written::default());
        let permit = permit();
        let stored =
            redis.set_application(&permit, "web", &mut written, Some(&tree), Some(&tree[0]));
        assert_eq!(stored.await?, Presence::Complete);
        write(&redis).await?;
    }
    Ok(())
}

#[tokio::test]
async fn tls_verifies_the_server_and_presents_a_client_certificate() -> Result<()> {
    let (sandbox, other) = (Sandbox::new()?, Sandbox::new()?);
    let (ours, foreign) = (certificates(&sandbox)?, certificates(&other)?);
    let lines = format!(
        "port 0\ntls-port PORT\ntls-cert-file {0}/tls.crt\ntls-key-file {0}/tls.key\ntls-ca-cert-file {0}/ca.crt",
        ours.display()
    );
    let (_server, port) = valkey(&sandbox, "valkey-server", &lines)?;
    let identity = Some((ours.join("tls.crt"), ours.join("tls.key")));
    for (trust, identity, works) in [
        (
            Trust::Files(vec![ours.join("ca.crt")]),
            identity.clone(),
            true,
        ),
        (Trust::Anyone, identity.clone(), true),
        (Trust::Files(vec![foreign.join("ca.crt")]), identity, false),
        (Trust::Anyone, None, false),
    ] {
        let config = RedisConfig {
            address: port.address().to_string(),
            tls: Some(Tls { trust, identity }),
            ..RedisConfig::default()
        };
        let outcome = write(&Redis::new(config.clone())?).await;
        assert_eq!(outcome.is_ok(), works, "{config:?}: {outcome:?}");
    }
    Ok(())
}

#[tokio::test]
async fn writes_follow_the_master_that_a_sentinel_names() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (_first, first) = valkey(&sandbox, "valkey-server", "port PORT")?;
    let (_second, second) = valkey(&sandbox, "valkey-server", "port PORT")?;
    let lines = format!(
        "port PORT\nrequirepass s\nsentinel monitor argocd 127.0.0.1 {} 1",
        first.number()
    );
    let (_sentinel, sentinel) = valkey(&sandbox, "valkey-sentinel", &lines)?;
    let dead = Port::reserve()?;
    let redis = Redis::new(RedisConfig {
        address: dead.address().to_string(),
        sentinel: Some(Sentinel {
            addresses: vec![dead.address().to_string(), sentinel.address().to_string()],
            master: "argocd".to_owned(),
            login: login("", "s"),
        }),
        ..RedisConfig::default()
    })?;
    let has_info = |port: &Port| {
        ask::<bool>(
            &format!("redis://{}", port.address()),
            &["EXISTS", "cluster|info|https://a|1.8.3.gz"],
        )
    };
    let mut losses = redis.losses();
    write(&redis).await?;
    assert!(has_info(&first)? && !has_info(&second)?);

    let url = format!("redis://:s@{}", sentinel.address());
    ask::<()>(&url, &["SENTINEL", "REMOVE", "argocd"])?;
    ask::<()>(
        &url,
        &[
            "SENTINEL",
            "MONITOR",
            "argocd",
            "127.0.0.1",
            &second.number().to_string(),
            "1",
        ],
    )?;
    next_loss(&mut losses).await?;
    write(&redis).await?;
    wait_until("the new master has the value", || has_info(&second))
}

#[test]
fn a_credentials_folder_replaces_the_variables() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let folder = sandbox.new_folder("creds")?;
    std::fs::write(folder.join("auth"), " file\n")?;
    let load = |folder: Option<&std::path::Path>| {
        Login::load(|name| match name {
            "REDIS_CREDS_DIR_PATH" => folder.map(|path| path.display().to_string()),
            _ => Some("variable".to_owned()),
        })
    };
    assert_eq!(load(Some(&folder))?, (login("", "file"), Login::default()));
    assert_eq!(load(None)?.1, login("variable", "variable"));
    assert!(load(Some(&folder.join("absent"))).is_err());
    Ok(())
}

#[tokio::test]
async fn a_prefix_goes_before_every_key_but_not_before_the_channel() -> Result<()> {
    let server = tiphys_sandbox::Redis::start(&Sandbox::new()?)?;
    let redis = Redis::new(RedisConfig {
        key_prefix: "one:".into(),
        ..config(&server)
    })?;
    let mut listener = server.connect()?;
    let mut channel = listener.as_pubsub();
    channel.subscribe("app|managed-resources|web|1.8.3")?;
    channel.set_read_timeout(Some(Duration::from_secs(60)))?;
    redis
        .clear_application(&permit(), "web", &mut Written::default())
        .await?;
    write(&redis).await?;
    channel.get_message()?;
    let keys: Vec<String> = server.command(&["KEYS", "*"])?;
    assert!(keys.contains(&format!("one:{TREE}")), "{keys:?}");
    assert!(
        keys.len() == 3 && keys.iter().all(|key| key.starts_with("one:")),
        "{keys:?}"
    );
    Ok(())
}
