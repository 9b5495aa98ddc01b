//! Valkey, standing in for Argo CD's Redis, and a reader for what controllers store there.

use std::io::Read;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::credentials::random_token;
use crate::port::Port;
use crate::process::Process;
use crate::sandbox::Sandbox;

/// What Argo CD appends to a key: its cache version, and that the value is gzipped.
const KEY_SUFFIX: &str = "|1.8.3.gz";

/// A server with a random password. It keeps nothing on disk, so a restart empties it.
pub struct Redis {
    process: Process,
    port: Port,
    password: String,
}

impl Redis {
    pub fn start(sandbox: &Sandbox) -> Result<Self> {
        let port = Port::reserve()?;
        let password = random_token()?;
        let launch = sandbox.launch("valkey-server")?;
        let number = port.number();
        let config =
            format!("bind 127.0.0.1\nport {number}\nrequirepass {password}\nsave \"\"\nhz 1\n");
        let config = launch.file("valkey.conf", config)?;
        let process = launch.arg(config).ready_on(port.address()).start()?;
        Ok(Self {
            process,
            port,
            password,
        })
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn password(&self) -> &str {
        &self.password
    }

    /// A new connection, for anything that the methods below do not cover.
    pub fn connect(&self) -> Result<redis::Connection> {
        let client = redis::Client::open(format!("redis://:{}@{}", self.password, self.address()))?;
        client.get_connection().context("cannot connect to Valkey")
    }

    /// Runs one command, such as `["FLUSHALL"]` or `["KEYS", "app|*"]`.
    pub fn command<T: redis::FromRedisValue>(&self, words: &[&str]) -> Result<T> {
        Ok(redis::Cmd::new().arg(words).query(&mut self.connect()?)?)
    }

    /// The JSON under one of Argo CD's logical keys, such as `cluster|info|URL`.
    pub fn cached(&self, key: &str) -> Result<Option<Value>> {
        let stored: Option<Vec<u8>> = self.command(&["GET", &Self::stored_key(key)])?;
        let value = stored.as_deref().map(Self::decode).transpose();
        value.with_context(|| format!("{key} does not hold gzipped JSON"))
    }

    pub(crate) fn stored_key(key: &str) -> String {
        format!("{key}{KEY_SUFFIX}")
    }

    pub(crate) fn decode(stored: &[u8]) -> Result<Value> {
        let mut json = Vec::new();
        flate2::read::GzDecoder::new(stored).read_to_end(&mut json)?;
        Ok(serde_json::from_slice(&json)?)
    }

    /// `instance` is the Application's name, or `NAMESPACE_NAME` outside Argo CD's namespace.
    pub fn tree(&self, instance: &str) -> Result<Option<Value>> {
        self.cached(&format!("app|resources-tree|{instance}"))
    }

    pub fn managed_resources(&self, instance: &str) -> Result<Option<Value>> {
        self.cached(&format!("app|managed-resources|{instance}"))
    }

    pub fn cluster_info(&self, server: &str) -> Result<Option<Value>> {
        self.cached(&format!("cluster|info|{server}"))
    }
}
