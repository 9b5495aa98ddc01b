use std::time::Duration;

use tiphys_ownership::placement::Method;
use tiphys_reconcile::{Config, EventFilter};
use tiphys_sync::SelfHeal;

use super::*;
use crate::Command;

/// Reads a line as a shell would: variables, then the program, then its arguments.
fn parse(line: &str) -> Result<(Flags, Env), clap::Error> {
    let mut words = line.split_whitespace().peekable();
    let variables =
        std::iter::from_fn(|| words.next_if(|word| word.contains('='))?.split_once('='));
    let env = Env::new(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
    match crate::parse(&env, words.map(Into::into))? {
        Command::Controller(flags) => Ok((*flags, env)),
        _ => panic!("another command"),
    }
}

fn config(line: &str) -> Config {
    let (flags, env) = parse(line).unwrap();
    flags.config(&env, "argocd").unwrap()
}

#[test]
fn the_command_line_is_well_formed() {
    crate::definition(&Env::new([])).debug_assert();
}

#[test]
fn the_prune_limit_is_a_percentage_from_a_flag_or_a_variable() {
    let limit = |line| config(line).prune_limit.to_string();
    assert_eq!(limit("tiphys controller --prune-limit=100"), "100%");
    assert_eq!(limit("TIPHYS_PRUNE_LIMIT=20% tiphys controller"), "20%");
    assert!(parse("tiphys controller --prune-limit=101").is_err());
}

#[test]
fn the_defaults_are_stocks() {
    let parsed = config("tiphys controller");
    assert_eq!(
        format!("{parsed:?}"),
        format!("{:?}", Config::new("argocd"))
    );
    let (flags, env) = parse("tiphys controller").unwrap();
    assert_eq!(flags.limits(&env), Default::default());
    assert_eq!(flags.fleet(&env).unwrap().method, Method::Balanced);
    assert_eq!(flags.observability.metrics_address.to_string(), "0.0.0.0");
    assert!(flags.observability.otlp_insecure);
}

#[test]
fn a_flag_beats_its_variable_and_an_unusable_variable_gives_the_default() {
    for (value, flags, seconds, rejected) in [
        ("3m", "", Some(180), false),
        ("1d", "", Some(86_400), false),
        ("0", "", None, false),
        ("", "", Some(120), false),
        ("180", "", Some(120), true),
        ("-5s", "", Some(120), true),
        ("3m", "--app-resync 7", Some(7), false),
        ("3m", "--app-resync=7 --app-resync=9", Some(9), false),
    ] {
        let line = format!("ARGOCD_RECONCILIATION_TIMEOUT={value} tiphys controller {flags}");
        assert_eq!(
            config(&line).resync.period,
            seconds.map(Duration::from_secs),
            "{line}"
        );
        assert_eq!(
            !parse(&line).unwrap().1.take_rejected().is_empty(),
            rejected,
            "{line}"
        );
    }
}

#[test]
fn switches_are_spelt_as_in_go() {
    for (value, flags, expected) in [
        ("TRUE", "", true),
        ("1", "", false),
        ("true", "--persist-resource-health=false", false),
        ("false", "--persist-resource-health --gloglevel 3", true),
        ("", "--persist-resource-health=t", true),
    ] {
        let name = "ARGOCD_APPLICATION_CONTROLLER_PERSIST_RESOURCE_HEALTH";
        let line = format!("{name}={value} tiphys controller {flags}");
        assert_eq!(config(&line).persist_resource_health, expected, "{line}");
    }
}

#[test]
fn a_word_after_a_switch_is_passed_over_as_by_stock() {
    for (word, warnings) in [("true", 0), ("false", 1), ("hunter2", 1)] {
        let line = format!("tiphys controller --server-side-diff-enabled {word} --app-resync 7");
        let (flags, env) = parse(&line).unwrap();
        assert!(flags.work.server_side_diff_enabled && flags.work.app_resync == 7);
        let said = flags.disregarded(&env);
        assert!(said.len() == warnings && !said.concat().contains("hunter2"));
    }
}

#[test]
fn lists_repeat_or_use_commas_and_replace_their_variable() {
    let namespaces = |flags| {
        let line = format!("ARGOCD_APPLICATION_NAMESPACES=a,b-* tiphys controller {flags}");
        config(&line).application_namespaces
    };
    assert_eq!(namespaces(""), ["a", "b-*"]);
    assert_eq!(
        namespaces("--application-namespaces c,d --application-namespaces=e"),
        ["c", "d", "e"]
    );
    assert!(namespaces("--application-namespaces=").is_empty());
    let events = config("ARGOCD_ENABLE_K8S_EVENT=ResourceUpdated,none tiphys controller").events;
    assert_eq!(events, EventFilter::Only(Vec::new()));
}

#[test]
fn values_out_of_range_give_the_default() {
    let (flags, env) = parse(
        "ARGOCD_APP_STATE_CACHE_EXPIRATION=11h ARGOCD_K8S_CLIENT_QPS=NaN \
         ARGOCD_APPLICATION_CONTROLLER_KUBECTL_PARALLELISM_LIMIT=-1 \
         ARGOCD_APPLICATION_CONTROLLER_LOGLEVEL=loud ARGOCD_CONTROLLER_SHARD=-1 tiphys controller",
    )
    .unwrap();
    assert_eq!(
        flags.redis(&env).unwrap().expiration,
        Duration::from_secs(3600)
    );
    assert_eq!(flags.limits(&env), Default::default());
    assert_eq!(flags.fleet(&env).unwrap().shard, None);
    assert_eq!(env.take_rejected().len(), 4);
}

#[test]
fn stocks_name_and_ignored_flags_are_accepted_but_unknown_flags_are_not() {
    let stock = "/usr/local/bin/argocd-application-controller --wq-bucket-size 9 \
                 --self-heal-backoff-timeout-seconds=0 --self-heal-timeout-seconds=5";
    assert_eq!(
        config(stock).self_heal,
        SelfHeal::Fixed(Duration::from_secs(5))
    );
    assert!(parse("argocd-application-controller --no-such-flag").is_err());
}

#[test]
fn the_settings_of_later_versions_are_read_and_unknown_ones_named() {
    let (flags, env) = parse(
        "ARGOCD_APPLICATION_CONTROLLER_REPO_SERVER_CA_CERT_PATH=/ca ARGOCD_REDIS_KEY_PREFIX=a: \
         REDIS_SENTINEL_HOSTS=a:1,b:2 REDIS_SENTINEL_MASTER=main ARGOCD_HYDRATOR_ENABLED=true \
         ARGOCD_APPLICATION_CONTROLLER_METRICS_CLUSTER_LABELS=x,y \
         ARGOCD_APPLICATION_CONTROLLER_OTLP_SAMPLE_RATIO=2 ARGOCD_APPLICATION_CONTROLLER_TELEPORT=1 \
         ARGOCD_REDIS_SERVICE_HOST=a ARGOCD_REDIS_PORT_6379_TCP=a \
         tiphys controller --repo-server-strict-tls --hydration-processors -1",
    )
    .unwrap();
    let said = flags.check(&env, "argocd").unwrap();
    assert!(
        said.len() == 2 && said[0].contains("TELEPORT") && said[1].contains("SAMPLE_RATIO"),
        "{said:?}"
    );
    let (config, redis) = (
        flags.config(&env, "argocd").unwrap(),
        flags.redis(&env).unwrap(),
    );
    assert_eq!(
        (config.hydrator_enabled, config.hydration_processors),
        (true, 1)
    );
    let sentinel = redis.sentinel.unwrap();
    assert_eq!(
        (
            &*redis.key_prefix,
            sentinel.addresses.len(),
            &*sentinel.master
        ),
        ("a:", 2, "main")
    );
    assert_eq!(flags.metrics().cluster_labels, ["x", "y"]);
    let trust = flags.repo_server(&env).unwrap().tls.unwrap().trust;
    assert_eq!(trust, tiphys_services::Trust::Files(vec!["/ca".into()]));

    assert!(parse("tiphys controller --otlp-sample-ratio=1.5").is_err());
    let (flags, env) = parse("tiphys controller --repo-server-client-cert-path=").unwrap();
    assert!(flags.repo_server(&env).is_err());
}

#[test]
fn help_does_not_show_a_secret_from_the_environment() {
    let line = "ARGOCD_APPLICATION_CONTROLLER_OTLP_HEADERS=key=hunter2 tiphys controller --help";
    let help = parse(line).err().unwrap().to_string();
    assert!(help.contains("OTLP_HEADERS") && !help.contains("hunter2"));
}
