//! Settings that are accepted so that stock's manifests start, but have no effect.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use tiphys_argocd::go;

use super::{Env, Flags};

/// These tune parts of stock that Tiphys does not have.
const FLAGS: [&str; 7] = [
    "self-heal-backoff-cooldown-seconds",
    "wq-backoff-factor",
    "wq-basedelay-ns",
    "wq-bucket-qps",
    "wq-bucket-size",
    "wq-cooldown-ns",
    "wq-maxdelay-ns",
];
/// Nobody can miss it: there is no Go client to log.
const HARMLESS_FLAG: &str = "gloglevel";

const VARIABLE_PREFIXES: [&str; 7] = [
    "ARGOCD_APPLICATION_CONTROLLER_SELF_HEAL_BACKOFF_COOLDOWN_SECONDS",
    "ARGOCD_CLUSTER_CACHE_",
    "ARGOCD_CONTROLLER_HEARTBEAT_TIME",
    "ARGOCD_K8SCLIENT_RETRY_",
    "ARGOCD_K8S_TCP_",
    "REDIS_RETRY_COUNT",
    "WORKQUEUE_",
];
const HONOURED_VARIABLE: &str = "ARGOCD_CLUSTER_CACHE_LIST_PAGE_SIZE";

/// Where a later Argo CD adds the controller's variables.
const CONTROLLER_PREFIXES: [&str; 3] = [
    "ARGOCD_APPLICATION_CONTROLLER_",
    "ARGOCD_REDIS_",
    "REDIS_SENTINEL_",
];
/// [`Flags::check`] does not read these.
const REDIS_VARIABLES: [&str; 3] = [
    "ARGOCD_REDIS_KEY_PREFIX",
    "REDIS_SENTINEL_USERNAME",
    "REDIS_SENTINEL_PASSWORD",
];

fn is_ignored(name: &str) -> bool {
    name != HONOURED_VARIABLE && VARIABLE_PREFIXES.iter().any(|it| name.starts_with(it))
}

fn is_unknown(name: &str, env: &Env) -> bool {
    // Kubernetes sets these for each Service, such as argocd-redis.
    let is_service_link = name.ends_with("_SERVICE_HOST") || name.split('_').any(|it| it == "PORT");
    CONTROLLER_PREFIXES.iter().any(|it| name.starts_with(it))
        && !(env.was_read(name)
            || is_ignored(name)
            || is_service_link
            || REDIS_VARIABLES.contains(&name))
}

/// Stock passes over words that belong to no flag, such as the `true` in `--a-switch true`.
const STRAY_WORDS: &str = "stray-words";

#[derive(Debug)]
pub(super) struct Ignored {
    /// Those of [`FLAGS`] that were given.
    flags: Vec<&'static str>,
    /// Whether a stray word was not `true`, and so may have been meant to change something.
    has_stray_word: bool,
}

impl Flags {
    /// A sentence for each setting that has no effect. Ask once the others have been read.
    pub fn disregarded(&self, env: &Env) -> Vec<String> {
        let flags = self.ignored.flags.iter().map(|name| format!("--{name}"));
        let variables = env.names().filter(|name| is_ignored(name));
        let unknown = (env.names().filter(|name| is_unknown(name, env))).map(|name| {
            format!("{name} is ignored: this version of Tiphys does not know it. Check its spelling, or upgrade Tiphys")
        });
        let ignored = (flags.chain(variables.map(str::to_owned))).map(|name| {
            format!("{name} is ignored: it tunes a part of stock that Tiphys does not have")
        });
        let rejected = (env.take_rejected().into_iter()).map(|name| {
            format!("the value of {name} is malformed or out of range, so the default is used")
        });
        // The word is not quoted: it may be a password that was parted from its flag.
        let stray = self.ignored.has_stray_word.then(|| {
            "an argument that belongs to no flag is ignored, as by stock: `--a-switch false` turns \
             the switch on, and `--a-switch=false` turns it off"
                .to_owned()
        });
        ignored
            .chain(unknown)
            .chain(rejected)
            .chain(stray)
            .collect()
    }
}

impl Args for Ignored {
    fn augment_args(command: Command) -> Command {
        let names = FLAGS.iter().chain([&HARMLESS_FLAG]);
        command
            .args(names.map(|name| Arg::new(name).long(name).hide(true)))
            .arg(Arg::new(STRAY_WORDS).action(ArgAction::Append).hide(true))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Ignored {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut words = matches
            .get_many::<String>(STRAY_WORDS)
            .into_iter()
            .flatten();
        Ok(Self {
            flags: Vec::from_iter(FLAGS.into_iter().filter(|name| matches.contains_id(name))),
            has_stray_word: words.any(|word| go::parse_bool(word) != Some(true)),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
