use super::*;
use crate::secret::test_secret;

fn secret(name: &str, data: &[(&str, &str)]) -> SecretObject {
    test_secret("cluster", name, data)
}

fn config(json: &str) -> Result<ClusterConfig, String> {
    let secret = secret("s", &[("server", "https://a"), ("config", json)]);
    let cluster = ClusterSecret::parse(&secret).map_err(|problem| problem.to_string());
    cluster.map(|cluster| cluster.config)
}

#[track_caller]
fn check(clusters: &Clusters, server: &str, name: &str, expected: &str) {
    match clusters.find(server, name) {
        Ok(cluster) => assert_eq!(format!("id {}", cluster.id), expected),
        Err(error) => assert_eq!(error.to_string(), expected),
    }
}

#[test]
fn secrets_with_one_url_are_each_found_by_name_in_any_order() {
    let a = secret("a", &[("server", "https://x/"), ("name", "one")]);
    let b = secret("b", &[("server", "https://x"), ("name", "two")]);
    let clusters = Clusters::new([&b, &a], true);
    assert_eq!(clusters, Clusters::new([&a, &b], true));
    check(&clusters, "https://x//", "", "id uid-a");
    check(&clusters, "", "two", "id uid-b");
    assert_eq!(clusters.problems().len(), 1);
}

#[test]
fn destinations_that_do_not_resolve_get_stocks_texts() {
    let a = secret("a", &[("server", "https://a"), ("name", "twin")]);
    let b = secret("b", &[("server", "https://b"), ("name", "twin")]);
    let clusters = Clusters::new([&a, &b], false);
    for (server, name, expected) in [
        ("", "", "Destination server missing from app spec"),
        (
            "s",
            "n",
            "application destination can't have both name and server defined: n s",
        ),
        (
            "",
            "twin",
            "there are 2 clusters with the same name: [https://a https://b]",
        ),
        (
            "",
            "in-cluster",
            "there are no clusters with this name: in-cluster",
        ),
        (
            "https://c/",
            "",
            r#"error getting cluster by server "https://c/": rpc error: code = NotFound desc = cluster "https://c" not found"#,
        ),
    ] {
        check(&clusters, server, name, expected);
    }
}

#[test]
fn a_secret_replaces_the_local_cluster_and_keeps_its_usual_name() {
    check(&Clusters::new([], true), "", "in-cluster", "id ");
    let hub = secret("hub", &[("server", LOCAL_SERVER), ("name", "hub")]);
    check(&Clusters::new([&hub], true), "", "in-cluster", "id uid-hub");
    assert_eq!(Clusters::new([&hub], false).iter().len(), 0);
}

#[test]
fn a_malformed_secret_fails_only_its_own_cluster() {
    let bad = secret("bad", &[("server", LOCAL_SERVER), ("config", "[]")]);
    let good = secret("good", &[("server", "https://a")]);
    let clusters = Clusters::new([&bad, &good], true);
    check(&clusters, "https://a", "", "id uid-good");
    let refusal = "the destination's cluster cannot be used until this is fixed: \
        Secret bad: its `config` is unusable: expected a map";
    check(&clusters, LOCAL_SERVER, "", refusal);
    check(&clusters, "", "in-cluster", refusal);
}

#[test]
fn config_is_read_as_go_reads_json() {
    let read = config(
        r#"{"BEARERTOKEN": "t", "password": null, "extra": [1], "awsAuthConfig": {"roleARN": "r"},
            "tlsclientconfig": {"CAData": "YW\nI="}, "execProviderConfig": null}"#,
    );
    let read = read.unwrap();
    assert_eq!(read.bearer_token.expose(), "t");
    assert_eq!(read.tls.ca_data, b"ab");
    assert_eq!((read.aws.unwrap().role_arn, read.exec), ("r".into(), None));
    assert_eq!(config("null"), Ok(ClusterConfig::default()));
    assert!(config(r#"{"password": 1234}"#).is_err());
}

#[test]
fn credentials_stay_out_of_errors_and_debug_output() {
    for json in [
        r#"{"password": "hunter2", "proxyUrl": "http://u:hunter2@p"}"#,
        r#"{"execProviderConfig": {"args": ["hunter2"], "env": {"A": "hunter2"}}}"#,
        r#"{"tlsClientConfig": "hunter2"}"#,
        r#"{"tlsClientConfig": {"insecure": "hunter2"}}"#,
        r#"{"tlsClientConfig": {"keyData": "hunter2"}}"#,
        r#"{"password": hunter2}"#,
    ] {
        let secret = secret("s", &[("server", "https://a"), ("config", json)]);
        let shown = format!("{secret:?} {:?}", Clusters::new([&secret], true));
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn adoption_takes_both_marks() {
    let mut cluster = ClusterSecret::local();
    let mut mark = |key: &str| {
        cluster
            .metadata
            .annotations
            .insert(key.into(), "true".into());
        cluster.is_adopted()
    };
    assert!(!mark("tiphys/adopt"));
    assert!(mark("argocd.argoproj.io/skip-reconcile"));
}
