//! Opens a socket to a service, with or without TLS.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::time::Duration;

use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};

/// For looking up a name, for connecting, and for the TLS handshake, each.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tls {
    pub trust: Trust,
    /// The PEM files of a client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trust {
    /// Encrypted but not authenticated: stock's default towards the repo-server.
    Anyone,
    System,
    /// Only the certificates in these PEM files, and those that they signed.
    Files(Vec<PathBuf>),
}

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read a PEM certificate or key from {path}: {reason}")]
    File { path: PathBuf, reason: String },
    #[error("no certificate to trust was found in {0}")]
    NothingTrusted(String),
    #[error("the TLS settings are unusable: {0}")]
    Rustls(#[from] rustls::Error),
}

impl Tls {
    pub fn unverified() -> Self {
        Self {
            trust: Trust::Anyone,
            identity: None,
        }
    }

    /// `--repo-server-strict-tls`: trusts whichever of `tls.crt` and `ca.crt` are in
    /// `controller/tls` under `ARGOCD_APP_CONF_PATH`.
    pub fn strict(app_conf_path: &Path) -> Self {
        let files =
            ["tls.crt", "ca.crt"].map(|name| app_conf_path.join("controller/tls").join(name));
        Self {
            trust: Trust::Files(files.into()),
            identity: None,
        }
    }

    fn connector(&self, protocols: &[&str]) -> Result<TlsConnector, TlsError> {
        let identity = match &self.identity {
            Some((certificate, key)) => Some((
                read_certificates(certificate)?,
                PrivateKeyDer::from_pem_file(key).map_err(unreadable(key))?,
            )),
            None => None,
        };
        let mut config = tiphys_client::client_tls(self.trust.load()?, identity)?;
        config.alpn_protocols = protocols
            .iter()
            .map(|name| name.as_bytes().into())
            .collect();
        Ok(Arc::new(config).into())
    }
}

impl Trust {
    fn load(&self) -> Result<Option<Vec<CertificateDer<'static>>>, TlsError> {
        let (certificates, origin) = match self {
            Self::Anyone => return Ok(None),
            Self::System => (
                rustls_native_certs::load_native_certs().certs,
                "the system's store".to_owned(),
            ),
            Self::Files(paths) => {
                let present = paths.iter().filter(|path| path.exists());
                let read: Result<Vec<_>, _> = present.map(|path| read_certificates(path)).collect();
                let names: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
                (read?.concat(), names.join(" or "))
            }
        };
        if certificates.is_empty() {
            return Err(TlsError::NothingTrusted(origin));
        }
        Ok(Some(certificates))
    }
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let certificates = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    certificates.map_err(unreadable(path))
}

/// Parse errors quote the offending line, which may be part of a key, so only I/O errors are shown.
fn unreadable(path: &Path) -> impl Fn(rustls::pki_types::pem::Error) -> TlsError {
    move |error| TlsError::File {
        path: path.to_owned(),
        reason: match error {
            rustls::pki_types::pem::Error::Io(error) => error.to_string(),
            _ => "it is malformed or holds something else".to_owned(),
        },
    }
}

pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub(crate) struct Dialer {
    tls: Option<Box<dyn Fn() -> Result<TlsConnector, TlsError> + Send + Sync>>,
    turn: AtomicUsize,
}

impl Dialer {
    pub fn plain() -> Self {
        Self {
            tls: None,
            turn: AtomicUsize::new(0),
        }
    }

    /// Reads the files once. `protocols` are offered by ALPN.
    pub fn new(tls: Option<&Tls>, protocols: &[&str]) -> Result<Self, TlsError> {
        let connector = tls.map(|tls| tls.connector(protocols)).transpose()?;
        Ok(Self {
            tls: connector.map(|connector| Box::new(move || Ok(connector.clone())) as _),
            turn: AtomicUsize::new(0),
        })
    }

    /// Reads the files for each connection, so that they can be rotated. `identity` is presented
    /// whenever its certificate exists: it comes from a Secret that may be made at any time.
    pub fn rereading(
        tls: Option<Tls>,
        identity: Option<(PathBuf, PathBuf)>,
        protocols: &'static [&str],
    ) -> Result<Self, TlsError> {
        let Some(tls) = tls else {
            return Ok(Self::plain());
        };
        tls.connector(protocols)?;
        let connector = move || {
            let present = identity
                .clone()
                .filter(|(certificate, _)| certificate.exists());
            let tls = Tls {
                identity: present.or(tls.identity.clone()),
                trust: tls.trust.clone(),
            };
            tls.connector(protocols)
        };
        Ok(Self {
            tls: Some(Box::new(connector)),
            turn: AtomicUsize::new(0),
        })
    }

    /// A connection for gRPC, which its first call opens.
    pub fn channel(self: &Arc<Self>, address: &str) -> Result<Channel, tonic::transport::Error> {
        self.counting_channel(address, Arc::default())
    }

    /// Counts in `dials` how often the channel has opened a socket.
    pub fn counting_channel(
        self: &Arc<Self>,
        address: &str,
        dials: Arc<AtomicU32>,
    ) -> Result<Channel, tonic::transport::Error> {
        // The dialer adds TLS itself, so tonic is told of none.
        let endpoint = Endpoint::from_shared(format!("http://{address}"))?;
        let (dialer, address) = (self.clone(), address.to_owned());
        let dial = tower::service_fn(move |_| {
            dials.fetch_add(1, Ordering::Relaxed);
            let (dialer, address) = (dialer.clone(), address.clone());
            async move { dialer.dial(&address).await.map(TokioIo::new) }
        });
        Ok(endpoint.connect_with_connector_lazy(dial))
    }

    /// Connects to `HOST:PORT`. The addresses of a headless Service take turns at coming first.
    pub async fn dial(&self, address: &str) -> io::Result<Box<dyn Socket>> {
        let mut targets: Vec<_> = within_timeout(tokio::net::lookup_host(address))
            .await?
            .collect();
        targets.sort();
        let first = self.turn.fetch_add(1, Ordering::Relaxed) % targets.len().max(1);
        targets.rotate_left(first);
        let tcp = within_timeout(tiphys_client::connect_to_any(targets)).await?;
        let Some(connector) = &self.tls else {
            return Ok(Box::new(tcp));
        };
        let tls = connector().map_err(io::Error::other)?;
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
        let handshake = tls.connect(name.map_err(io::Error::other)?, tcp);
        Ok(Box::new(within_timeout(handshake).await?))
    }
}

async fn within_timeout<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let outcome = tokio::time::timeout(CONNECT_TIMEOUT, step).await;
    outcome.map_err(|_| io::Error::new(io::ErrorKind::TimedOut, "i/o timeout"))?
}
