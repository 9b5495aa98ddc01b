//! Where Redis is and how to log in.

use std::io;
use std::path::Path;
use std::time::Duration;

use tiphys_argocd::Secret;

use crate::Tls;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RedisConfig {
    /// `HOST:PORT`. Not used when there is a `sentinel`.
    pub address: String,
    pub sentinel: Option<Sentinel>,
    pub database: u32,
    /// It has to match the API server's.
    pub key_prefix: String,
    pub login: Login,
    /// It applies to the sentinels too.
    pub tls: Option<Tls>,
    pub compression: Compression,
    /// How long an Application's entries last. Zero is for ever.
    pub expiration: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sentinel {
    /// `HOST:PORT` each, asked in order.
    pub addresses: Vec<String>,
    pub master: String,
    pub login: Login,
}

/// Empty members are not sent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Login {
    pub username: String,
    pub password: Secret,
}

/// It has to match the API server's, which looks only for its own form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    None,
}

impl Default for RedisConfig {
    fn default() -> Self {
        Self {
            address: "argocd-redis:6379".to_owned(),
            sentinel: None,
            database: 0,
            key_prefix: String::new(),
            login: Login::default(),
            tls: None,
            compression: Compression::Gzip,
            expiration: Duration::from_secs(3600),
        }
    }
}

impl Login {
    /// The logins for Redis and for its sentinels, from the files in `REDIS_CREDS_DIR_PATH` if that
    /// is set and from four variables if not. `variable` looks one up.
    pub fn load(variable: impl Fn(&str) -> Option<String>) -> io::Result<(Self, Self)> {
        let folder = variable("REDIS_CREDS_DIR_PATH").filter(|path| !path.is_empty());
        let read = |name, file| match &folder {
            Some(folder) => read_trimmed(Path::new(folder), file).map_err(|error| {
                let message =
                    format!("cannot read {file} in REDIS_CREDS_DIR_PATH {folder}: {error}");
                io::Error::new(error.kind(), message)
            }),
            None => Ok(variable(name).unwrap_or_default()),
        };
        let redis = Self {
            username: read("REDIS_USERNAME", "auth_username")?,
            password: Secret::new(read("REDIS_PASSWORD", "auth")?),
        };
        let sentinel = Self {
            username: read("REDIS_SENTINEL_USERNAME", "sentinel_username")?,
            password: Secret::new(read("REDIS_SENTINEL_PASSWORD", "sentinel_auth")?),
        };
        Ok((redis, sentinel))
    }
}

/// A file may be absent, but not its folder.
fn read_trimmed(folder: &Path, file: &str) -> io::Result<String> {
    match std::fs::read_to_string(folder.join(file)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && folder.is_dir() => {
            Ok(String::new())
        }
        text => Ok(text?.trim().to_owned()),
    }
}
