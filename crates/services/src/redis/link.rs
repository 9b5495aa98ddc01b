//! Keeps one connection to Redis open, and notices when Redis has lost what was written.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ErrorKind, RedisConnectionInfo};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{Keys, Login, RedisConfig, RedisError, Sentinel, tree_key};
use crate::dial::Dialer;

const PROBE_PERIOD: Duration = Duration::from_secs(1);
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);
const MARKER_SECONDS: u64 = 600;
/// Writes that fail while the probe passes would otherwise cause a rewrite of everything each second.
const MISSED_WRITES_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone)]
enum State {
    Starting,
    Up(MultiplexedConnection),
    Down(String),
}

pub(super) struct Link {
    state: watch::Receiver<State>,
    pub losses: watch::Receiver<u64>,
    has_missed_writes: Arc<AtomicBool>,
    _keeper: AbortOnDropHandle<()>,
}

impl Link {
    pub fn start(config: RedisConfig, dialer: Dialer) -> Self {
        // It is shaped like a tree's key, so that an ACL for Argo CD's keys allows it. No
        // Application has a colon in its name.
        let marker = tree_key(&format!("tiphys-probe:{:016x}", fastrand::u64(..)), 0);
        let keeper = Keeper {
            marker: Keys::of(&config).stored(&marker),
            config,
            dialer,
            state: watch::Sender::new(State::Starting),
            losses: watch::Sender::new(0),
            has_missed_writes: Arc::default(),
        };
        Self {
            state: keeper.state.subscribe(),
            losses: keeper.losses.subscribe(),
            has_missed_writes: keeper.has_missed_writes.clone(),
            _keeper: AbortOnDropHandle::new(tokio::spawn(keeper.run())),
        }
    }

    /// Waits only for the very first attempt to connect.
    pub async fn connection(&self) -> Result<MultiplexedConnection, RedisError> {
        let mut state = self.state.clone();
        let settled = state
            .wait_for(|state| !matches!(state, State::Starting))
            .await;
        match settled.as_deref() {
            Ok(State::Up(connection)) => Ok(connection.clone()),
            Ok(State::Down(reason)) => Err(RedisError::Down(reason.clone())),
            Ok(State::Starting) | Err(_) => Err(RedisError::Down("shutting down".to_owned())),
        }
    }

    pub fn note_missed_write(&self) {
        self.has_missed_writes.store(true, Ordering::Relaxed);
    }
}

struct Keeper {
    config: RedisConfig,
    dialer: Dialer,
    /// A key of this process's own. When it is gone, so is everything else.
    marker: String,
    state: watch::Sender<State>,
    losses: watch::Sender<u64>,
    has_missed_writes: Arc<AtomicBool>,
}

struct Session {
    connection: MultiplexedConnection,
    _driver: AbortOnDropHandle<()>,
}

impl Keeper {
    async fn run(self) {
        loop {
            let Err(reason) = self.serve().await;
            let before = self.state.send_replace(State::Down(reason.clone()));
            if !matches!(before, State::Down(_)) {
                tracing::warn!(
                    "Redis is unavailable, so the UI's trees and diffs go stale until it returns: {reason}"
                );
            }
            tokio::time::sleep(PROBE_PERIOD / 2).await;
        }
    }

    /// Connects, then probes until that fails.
    async fn serve(&self) -> Result<std::convert::Infallible, String> {
        let (address, mut sentinel) = match &self.config.sentinel {
            Some(sentinels) => {
                let (address, session) = self.find_master(sentinels).await?;
                (address, Some((session, &sentinels.master)))
            }
            None => (self.config.address.clone(), None),
        };
        let mut session = self
            .open(&address, &self.config.login, self.config.database)
            .await?;
        let failed = |error| format!("{address}: {error}");
        self.probe(&mut session).await.map_err(failed)?;
        let before = self
            .state
            .send_replace(State::Up(session.connection.clone()));
        if matches!(before, State::Down(_)) {
            tracing::info!("Redis is available again at {address}");
            self.report_loss();
        }
        let mut last_report = Instant::now();
        loop {
            tokio::time::sleep(PROBE_PERIOD).await;
            let has_marker = self.probe(&mut session).await.map_err(failed)?;
            let has_missed = self.has_missed_writes.load(Ordering::Relaxed);
            if !has_marker || (has_missed && last_report.elapsed() >= MISSED_WRITES_PAUSE) {
                self.report_loss();
                last_report = Instant::now();
            }
            // A demoted master takes writes for several seconds, and then throws them away.
            if let Some((session, master)) = &mut sentinel {
                match ask_for_master(session, master).await {
                    Ok(named) if named == address => {}
                    Ok(named) => return Err(format!("the master has moved to {named}")),
                    Err(_) => sentinel = None,
                }
            }
        }
    }

    /// Whether the marker was still there. Writing it fails on a replica and when memory is full.
    async fn probe(&self, session: &mut Session) -> redis::RedisResult<bool> {
        let mut pipeline = redis::pipe();
        pipeline.get(&self.marker);
        pipeline
            .set(&self.marker, "")
            .arg("EX")
            .arg(MARKER_SECONDS)
            .ignore();
        let (found,): (Option<Vec<u8>>,) = pipeline.query_async(&mut session.connection).await?;
        Ok(found.is_some())
    }

    fn report_loss(&self) {
        self.has_missed_writes.store(false, Ordering::Relaxed);
        self.losses.send_modify(|count| *count += 1);
    }

    async fn find_master(&self, sentinels: &Sentinel) -> Result<(String, Session), String> {
        let mut failures = Vec::new();
        for address in &sentinels.addresses {
            match self.open(address, &sentinels.login, 0).await {
                Ok(mut session) => match ask_for_master(&mut session, &sentinels.master).await {
                    Ok(master) => return Ok((master, session)),
                    Err(reason) => failures.push(format!("{address}: {reason}")),
                },
                Err(reason) => failures.push(reason),
            }
        }
        Err(format!(
            "no sentinel names the master: {}",
            failures.join("; ")
        ))
    }

    async fn open(&self, address: &str, login: &Login, database: u32) -> Result<Session, String> {
        let mut session = self.log_in(address, login, database).await;
        // A Redis that wants no password refuses a bare one, and takes any for the user `default`.
        let is_refused =
            |error: &redis::RedisError| error.kind() == ErrorKind::AuthenticationFailed;
        if login.username.is_empty() && session.as_ref().is_err_and(is_refused) {
            let login = Login {
                username: "default".into(),
                ..login.clone()
            };
            session = self.log_in(address, &login, database).await;
        }
        session.map_err(|error| format!("{address}: {error}"))
    }

    async fn log_in(
        &self,
        address: &str,
        login: &Login,
        database: u32,
    ) -> redis::RedisResult<Session> {
        let mut info = RedisConnectionInfo::default()
            .set_db(database.into())
            .set_skip_set_lib_name();
        if !login.username.is_empty() {
            info = info.set_username(&login.username);
        }
        if !login.password.is_empty() {
            info = info.set_password(login.password.expose());
        }
        let socket = self.dialer.dial(address).await?;
        let config = AsyncConnectionConfig::new().set_response_timeout(Some(REPLY_TIMEOUT));
        let greeting = MultiplexedConnection::new_with_config(&info, socket, config);
        let (connection, driver) = (tokio::time::timeout(REPLY_TIMEOUT, greeting).await)
            .map_err(std::io::Error::from)??;
        Ok(Session {
            connection,
            _driver: AbortOnDropHandle::new(tokio::spawn(driver)),
        })
    }
}

async fn ask_for_master(sentinel: &mut Session, master: &str) -> Result<String, String> {
    let mut question = redis::cmd("SENTINEL");
    question.arg("get-master-addr-by-name").arg(master);
    match question
        .query_async::<Option<(String, u16)>>(&mut sentinel.connection)
        .await
    {
        Ok(Some((host, port))) if host.contains(':') => Ok(format!("[{host}]:{port}")),
        Ok(Some((host, port))) => Ok(format!("{host}:{port}")),
        Ok(None) => Err(format!(
            "it knows no master called {master:?}; check --sentinelmaster"
        )),
        Err(error) => Err(error.to_string()),
    }
}
