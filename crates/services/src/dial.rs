//! Opens a socket to a service, with TLS that accepts the certificates Go would.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

/// For each address of a name, and again for the TLS handshake.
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
        #[expect(deprecated, reason = "ring is the provider that kube links too")]
        let provider = Arc::new(crypto::ring::default_provider());
        let verifier = Verifier {
            algorithms: provider.signature_verification_algorithms,
            trusted: self.trust.load(&provider)?,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &self.identity {
            Some((certificate, key)) => {
                let key = PrivateKeyDer::from_pem_file(key).map_err(unreadable(key))?;
                builder.with_client_auth_cert(read_certificates(certificate)?, key)?
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = protocols
            .iter()
            .map(|name| name.as_bytes().into())
            .collect();
        Ok(Arc::new(config).into())
    }
}

impl Trust {
    fn load(&self, provider: &Arc<crypto::CryptoProvider>) -> Result<Option<Trusted>, TlsError> {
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
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
        let chains = chains
            .build()
            .map_err(|_| TlsError::NothingTrusted(origin))?;
        Ok(Some(Trusted {
            certificates,
            chains,
        }))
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

#[derive(Debug)]
struct Verifier {
    algorithms: WebPkiSupportedAlgorithms,
    trusted: Option<Trusted>,
}

#[derive(Debug)]
struct Trusted {
    certificates: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(trusted) = &self.trusted else {
            return Ok(ServerCertVerified::assertion());
        };
        match (trusted.chains).verify_server_cert(leaf, intermediates, name, ocsp, now) {
            // Go accepts a certificate that is itself in the trusted file, whether it lacks its
            // issuer or is marked as an authority, as `openssl req -x509` does. Its dates have been
            // checked by the time either of these errors arises.
            Err(rustls::Error::InvalidCertificate(
                CertificateError::UnknownIssuer | CertificateError::Other(_),
            )) if trusted.certificates.contains(leaf) => {
                rustls::client::verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub(crate) struct Dialer {
    tls: Option<TlsConnector>,
    turn: AtomicUsize,
}

impl Dialer {
    /// `protocols` are offered by ALPN.
    pub fn new(tls: Option<&Tls>, protocols: &[&str]) -> Result<Self, TlsError> {
        Ok(Self {
            tls: tls.map(|tls| tls.connector(protocols)).transpose()?,
            turn: AtomicUsize::new(0),
        })
    }

    /// Connects to `HOST:PORT`. The addresses of a headless Service take turns at coming first.
    pub async fn dial(&self, address: &str) -> io::Result<Box<dyn Socket>> {
        let mut targets: Vec<_> = within_timeout(tokio::net::lookup_host(address))
            .await?
            .collect();
        targets.sort();
        let first = self.turn.fetch_add(1, Ordering::Relaxed) % targets.len().max(1);
        targets.rotate_left(first);
        let mut outcome = Err(io::Error::other("the name has no address"));
        for target in targets {
            outcome = within_timeout(TcpStream::connect(target)).await;
            if outcome.is_ok() {
                break;
            }
        }
        let tcp = outcome?;
        tcp.set_nodelay(true)?;
        let Some(tls) = &self.tls else {
            return Ok(Box::new(tcp));
        };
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
