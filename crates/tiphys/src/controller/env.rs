//! The environment, read as leniently as stock reads it: an empty, malformed or out-of-range value
//! gives the default and a warning, never an error.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeBounds;
use std::str::FromStr;
use std::time::Duration;

use clap::{Arg, ArgAction, Command};
use tiphys_argocd::go;

/// Flags that take whole seconds, although their variables take a duration.
const SECONDS_FROM_A_DURATION: [&str; 4] = [
    "app_resync",
    "app_resync_jitter",
    "app_hard_resync",
    "repo_error_grace_period_seconds",
];

const LONGEST_APP_STATE_EXPIRATION: Duration = Duration::from_hours(10);

pub struct Env {
    variables: BTreeMap<String, String>,
    /// Kept until the log, which these variables configure, has started.
    rejected: RefCell<BTreeSet<String>>,
    asked: RefCell<BTreeSet<String>>,
}

impl Env {
    pub fn of_process() -> Self {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        Self::new(std::env::vars_os().map(|(name, value)| (text(name), text(value))))
    }

    pub fn new(variables: impl IntoIterator<Item = (String, String)>) -> Self {
        let variables = variables
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .collect();
        Self {
            variables,
            rejected: RefCell::default(),
            asked: RefCell::default(),
        }
    }

    /// The names of the variables whose values were unusable. A value may be a secret.
    pub fn take_rejected(&self) -> BTreeSet<String> {
        self.rejected.take()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.variables.keys().map(String::as_str)
    }

    pub fn was_read(&self, name: &str) -> bool {
        self.asked.borrow().contains(name)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.asked.borrow_mut().insert(name.to_owned());
        self.variables.get(name).map(String::as_str)
    }

    pub fn number<T: FromStr + PartialOrd>(
        &self,
        name: &str,
        range: impl RangeBounds<T>,
    ) -> Option<T> {
        self.parse(name, |text| {
            text.parse().ok().filter(|number| range.contains(number))
        })
    }

    /// The count of shards that stock's methods divide by. Zero if it is not set.
    pub fn replicas(&self) -> u32 {
        self.number("ARGOCD_CONTROLLER_REPLICAS", ..).unwrap_or(0)
    }

    pub fn duration(&self, name: &str) -> Option<Duration> {
        self.parse(name, duration)
    }

    fn parse<T>(&self, name: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let parsed = parse(self.text(name)?);
        if parsed.is_none() {
            self.rejected.borrow_mut().insert(name.to_owned());
        }
        parsed
    }

    /// Makes a command parse as stock's does. The variable of each flag becomes its default if it
    /// is usable, a switch takes `=false`, and the last of a repeated flag wins.
    pub fn adapt(&self, command: Command) -> Command {
        command
            .args_override_self(true)
            .mut_args(|arg| self.with_default(with_go_switch(arg)))
    }

    fn with_default(&self, arg: Arg) -> Arg {
        let Some(name) = arg
            .get_env()
            .map(|name| name.to_string_lossy().into_owned())
        else {
            return arg;
        };
        let help = format!(
            "{} [env: {name}]",
            arg.get_help().cloned().unwrap_or_default()
        );
        let arg = arg.env(None).help(help);
        let usable = |text: &str| flag_value(&arg, text).filter(|value| accepts(&arg, value));
        match self.parse(&name, usable) {
            Some(value) => arg.default_value(value),
            None => arg,
        }
    }
}

fn with_go_switch(arg: Arg) -> Arg {
    if !matches!(arg.get_action(), ArgAction::SetTrue) {
        return arg;
    }
    let default = arg
        .get_default_values()
        .first()
        .cloned()
        .unwrap_or_else(|| "false".into());
    arg.action(ArgAction::Set)
        .value_parser(|text: &str| go::parse_bool(text).ok_or("expected true or false"))
        .value_name("BOOL")
        .num_args(0..=1)
        .require_equals(true)
        .default_value(default)
        .default_missing_value("true")
}

/// A variable's value as the flag would spell it.
fn flag_value(arg: &Arg, text: &str) -> Option<String> {
    let kind = arg
        .get_value_names()
        .and_then(<[_]>::first)
        .map(|name| name.as_str());
    match (arg.get_id().as_str(), kind) {
        (id, _) if SECONDS_FROM_A_DURATION.contains(&id) => {
            Some(duration(text)?.as_secs().to_string())
        }
        ("app_state_cache_expiration", _) if duration(text)? > LONGEST_APP_STATE_EXPIRATION => None,
        (_, Some("DURATION")) => duration(text).map(go::format_duration),
        (_, Some("BOOL")) => boolean(text).map(|value| value.to_string()),
        _ if arg.get_value_delimiter().is_some() => {
            Some(text.split(',').map(str::trim).collect::<Vec<_>>().join(","))
        }
        _ if arg.is_allow_negative_numbers_set() && text.starts_with('-') => None,
        _ => Some(text.to_owned()),
    }
}

fn accepts(arg: &Arg, value: &str) -> bool {
    let alone = Command::new("").arg(arg.clone().long("flag"));
    alone
        .try_get_matches_from(["", &format!("--flag={value}")])
        .is_ok()
}

fn boolean(text: &str) -> Option<bool> {
    text.to_ascii_lowercase().parse().ok()
}

/// Go's durations, and a whole number of days.
fn duration(text: &str) -> Option<Duration> {
    match text
        .strip_suffix('d')
        .and_then(|days| days.parse::<u16>().ok())
    {
        Some(days) => Some(Duration::from_hours(24 * u64::from(days))),
        None => crate::kubectl::duration(text).ok(),
    }
}
