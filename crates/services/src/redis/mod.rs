//! What the controller stores in Redis for the API server and the UI.

mod config;
mod json;
mod link;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use config::{Compression, Login, RedisConfig, Sentinel};
pub use json::Json;
use redis::Pipeline;
use tiphys_client::guard;
use tiphys_object::Digest;
use tiphys_ownership::{NotOwner, Permit};
use tokio::sync::watch;

use crate::dial::{Dialer, TlsError};

/// Argo CD's version of the stored formats, which is part of every key.
const CACHE_VERSION: &str = "1.8.3";
const CLUSTER_INFO_EXPIRATION: Duration = Duration::from_secs(600);
/// A single key that was evicted or deleted is written again within this time.
const LONGEST_REST: Duration = Duration::from_secs(1_800);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RedisError {
    /// Returned at once. [`Redis::losses`] tells when to write again.
    #[error("Redis is unavailable: {0}")]
    Down(String),
    #[error("a write to Redis failed: {0}")]
    Failed(String),
    #[error("a value of {bytes} bytes is too large for Redis")]
    TooLarge { bytes: usize },
    #[error(transparent)]
    NotOwner(#[from] NotOwner),
}

/// Told of each write: its first command in lower case, how long it took, and whether it failed.
pub type RedisObserver = Arc<dyn Fn(&str, Duration, bool) + Send + Sync>;

/// What this replica last stored for one Application, so that an unchanged document is neither
/// compressed nor sent again. Start from the default on each gain of ownership.
#[derive(Clone, Debug, Default)]
pub struct Written {
    tree: Vec<Digest>,
    managed: Option<Digest>,
    /// The count of losses when they were written.
    losses: u64,
    /// When Redis last showed that it has both, and gave them a whole life.
    renewed_at: Option<Instant>,
}

impl Written {
    /// The next write finds out whether the documents are still there, even if nothing has changed.
    pub fn doubt(&mut self) {
        self.renewed_at = None;
    }
}

/// Whether Redis now holds both documents of an Application.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Complete,
    /// One that was not passed is not there: call again with both.
    Incomplete,
}

/// Clones share one connection, which a task keeps open until the last is dropped.
#[derive(Clone)]
pub struct Redis {
    link: Arc<link::Link>,
    keys: Keys,
    expiration: Duration,
    /// For how long documents that have not changed are left alone.
    rest: Duration,
    observer: Option<RedisObserver>,
}

impl Redis {
    /// Reads the TLS files and starts connecting, so it needs a Tokio runtime.
    pub fn new(config: RedisConfig) -> Result<Self, TlsError> {
        let dialer = Dialer::new(config.tls.as_ref(), &[])?;
        Ok(Self {
            keys: Keys::of(&config),
            expiration: config.expiration,
            rest: Duration::ZERO,
            link: Arc::new(link::Link::start(config, dialer)),
            observer: None,
        })
    }

    pub fn observed(self, observer: RedisObserver) -> Self {
        Self {
            observer: Some(observer),
            ..self
        }
    }

    /// Each Application is published again within `interval`, so most of those calls need renew nothing.
    pub fn published_within(self, interval: Duration) -> Self {
        let rest = match self.expiration {
            Duration::ZERO => LONGEST_REST,
            life => (life / 2).min(life.saturating_sub(interval)),
        };
        Self {
            rest: rest.min(LONGEST_REST),
            ..self
        }
    }

    /// How long an Application's entries last. Zero is for ever.
    pub fn expiration(&self) -> Duration {
        self.expiration
    }

    /// Counts the times that Redis came back, was emptied, or missed writes. On each change,
    /// everything should be written again.
    pub fn losses(&self) -> watch::Receiver<u64> {
        self.link.losses.clone()
    }

    /// Why Redis cannot be written now, if it cannot.
    pub async fn check(&self) -> Result<(), RedisError> {
        self.link.connection().await.map(drop)
    }

    /// For a large document that is sure to be sent, so that it is small while it waits.
    pub fn compress(&self, json: Json) -> Json {
        json.compressed(self.keys.compression)
    }

    /// Stores the parts of the tree, announces it, and stores the managed resources, in one round
    /// trip. A document that is unchanged or `None` only has its life renewed, if that is due.
    pub async fn set_application(
        &self,
        permit: &Permit,
        instance: &str,
        written: &mut Written,
        tree: Option<&[Json]>,
        managed: Option<&Json>,
    ) -> Result<Presence, RedisError> {
        self.connection().await?;
        let losses = *self.link.losses.borrow();
        // Taken, so that a write that fails or is cancelled leaves nothing to be relied on.
        let mut known = Some(std::mem::take(written))
            .filter(|it| it.losses == losses)
            .unwrap_or_default();
        loop {
            let next = Written {
                tree: tree.map_or_else(
                    || known.tree.clone(),
                    |parts| parts.iter().map(Json::digest).collect(),
                ),
                managed: managed.map(Json::digest).or(known.managed),
                losses,
                renewed_at: Some(Instant::now()),
            };
            let is_complete = !next.tree.is_empty() && next.managed.is_some();
            if is_complete
                && (&next.tree, next.managed) == (&known.tree, known.managed)
                && known.renewed_at.is_some_and(|at| at.elapsed() < self.rest)
            {
                *written = known;
                return Ok(Presence::Complete);
            }
            let mut pipeline = redis::pipe();
            match tree.filter(|_| next.tree != known.tree) {
                Some(parts) => self.set_tree(&mut pipeline, instance, parts)?,
                None => (0..known.tree.len())
                    .for_each(|part| self.renew(&mut pipeline, &tree_key(instance, part))),
            }
            match managed.filter(|_| next.managed != known.managed) {
                Some(json) => {
                    self.set(&mut pipeline, &managed_key(instance), json, self.expiration)?
                }
                None if known.managed.is_some() => {
                    self.renew(&mut pipeline, &managed_key(instance))
                }
                None => {}
            }
            if self.send(permit, &pipeline).await?.contains(&false) {
                // The second round renews nothing, so it is the last.
                known = Written::default();
                continue;
            }
            *written = next;
            return Ok(if is_complete {
                Presence::Complete
            } else {
                Presence::Incomplete
            });
        }
    }

    /// For an Application whose spec is invalid: an empty tree and no managed resources.
    pub async fn clear_application(
        &self,
        permit: &Permit,
        instance: &str,
        written: &mut Written,
    ) -> Result<(), RedisError> {
        *written = Written::default();
        let mut pipeline = redis::pipe();
        self.set_tree(
            &mut pipeline,
            instance,
            &[Json::of(&serde_json::Map::new())],
        )?;
        pipeline
            .del(self.keys.stored(&managed_key(instance)))
            .ignore();
        self.send(permit, &pipeline).await.map(drop)
    }

    /// Readers start from the first part of a tree, so the others are left to expire.
    pub async fn delete_application(
        &self,
        permit: &Permit,
        instance: &str,
    ) -> Result<(), RedisError> {
        let keys = [tree_key(instance, 0), managed_key(instance)];
        let mut pipeline = redis::pipe();
        pipeline
            .del(&keys.map(|key| self.keys.stored(&key)))
            .ignore();
        announce_tree(&mut pipeline, instance);
        self.send(permit, &pipeline).await.map(drop)
    }

    pub async fn set_cluster_info(
        &self,
        permit: &Permit,
        server: &str,
        info: &Json,
    ) -> Result<(), RedisError> {
        let (mut pipeline, key) = (redis::pipe(), format!("cluster|info|{server}"));
        self.set(&mut pipeline, &key, info, CLUSTER_INFO_EXPIRATION)?;
        self.send(permit, &pipeline).await.map(drop)
    }

    /// The first part says how many there are, so it goes last.
    fn set_tree(
        &self,
        pipeline: &mut Pipeline,
        instance: &str,
        parts: &[Json],
    ) -> Result<(), RedisError> {
        for (part, json) in parts.iter().enumerate().rev() {
            self.set(pipeline, &tree_key(instance, part), json, self.expiration)?;
        }
        announce_tree(pipeline, instance);
        Ok(())
    }

    fn set(
        &self,
        pipeline: &mut Pipeline,
        key: &str,
        json: &Json,
        life: Duration,
    ) -> Result<(), RedisError> {
        pipeline.set(self.keys.stored(key), json.encode(self.keys.compression)?);
        if !life.is_zero() {
            pipeline.arg("PX").arg(milliseconds(life));
        }
        pipeline.ignore();
        Ok(())
    }

    /// Its reply tells whether the key is there.
    fn renew(&self, pipeline: &mut Pipeline, key: &str) {
        match self.expiration {
            Duration::ZERO => pipeline.exists(self.keys.stored(key)),
            life => pipeline.pexpire(self.keys.stored(key), milliseconds(life)),
        };
    }

    /// A write that is not even sent counts as one that failed.
    async fn connection(&self) -> Result<redis::aio::MultiplexedConnection, RedisError> {
        let connection = self.link.connection().await;
        if let (Err(_), Some(observer)) = (&connection, &self.observer) {
            observer("set", Duration::ZERO, true);
        }
        connection
    }

    /// The replies of the renewals.
    async fn send(&self, permit: &Permit, pipeline: &Pipeline) -> Result<Vec<bool>, RedisError> {
        if pipeline.is_empty() {
            return Ok(Vec::new());
        }
        let mut connection = self.connection().await?;
        let started = Instant::now();
        let outcome = guard(permit, pipeline.query_async(&mut connection)).await?;
        if let Some(observer) = &self.observer {
            observer(
                &first_command(pipeline),
                started.elapsed(),
                outcome.is_err(),
            );
        }
        outcome.map_err(|error| {
            self.link.note_missed_write();
            RedisError::Failed(error.to_string())
        })
    }
}

/// How the API server spells the keys that it reads. Channels have neither part.
#[derive(Clone)]
struct Keys {
    prefix: Arc<str>,
    compression: Compression,
}

impl Keys {
    fn of(config: &RedisConfig) -> Self {
        Self {
            prefix: config.key_prefix.as_str().into(),
            compression: config.compression,
        }
    }

    fn stored(&self, key: &str) -> String {
        let suffix = match self.compression {
            Compression::Gzip => ".gz",
            Compression::None => "",
        };
        format!("{}{key}|{CACHE_VERSION}{suffix}", self.prefix)
    }
}

fn first_command(pipeline: &Pipeline) -> String {
    match pipeline.cmd_iter().flat_map(redis::Cmd::args_iter).next() {
        Some(redis::Arg::Simple(name)) => String::from_utf8_lossy(name).to_lowercase(),
        _ => String::new(),
    }
}

/// The UI listens on a channel that is named after the other key, and never ends in `.gz`.
fn announce_tree(pipeline: &mut Pipeline, instance: &str) {
    let channel = format!("{}|{CACHE_VERSION}", managed_key(instance));
    pipeline.publish(channel, "").ignore();
}

fn tree_key(instance: &str, part: usize) -> String {
    match part {
        0 => format!("app|resources-tree|{instance}"),
        _ => format!("app|resources-tree|{instance}|{part}"),
    }
}

fn managed_key(instance: &str) -> String {
    format!("app|managed-resources|{instance}")
}

fn milliseconds(life: Duration) -> i64 {
    life.as_millis().clamp(1, u128::from(u32::MAX) * 1000) as i64
}
