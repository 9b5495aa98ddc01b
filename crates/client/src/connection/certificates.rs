//! The certificates that a connection trusts and presents.

use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use secrecy::{ExposeSecret, SecretString};

use super::ConfigError;
use crate::client_tls;

/// A client certificate and its key, as PEM.
pub(super) type ClientCertificate = (String, SecretString);

pub(super) struct Certificates {
    trust: Trust,
    client: Option<ClientCertificate>,
}

enum Trust {
    Anyone,
    Fixed(Vec<CertificateDer<'static>>),
    /// A pod's, which is read for each socket because the kubelet replaces it. What was last
    /// read serves while it cannot be.
    File(PathBuf, Mutex<Vec<CertificateDer<'static>>>),
}

impl Certificates {
    pub fn new(config: &kube::Config) -> Result<Self, ConfigError> {
        let trust = match (&config.root_cert_file, &config.root_cert) {
            _ if config.accept_invalid_certs || config.cluster_url.scheme_str() == Some("http") => {
                Trust::Anyone
            }
            (Some(path), _) => Trust::File(path.clone(), Mutex::default()),
            (None, Some(roots)) => Trust::Fixed(roots.iter().cloned().map(Into::into).collect()),
            (None, None) => Trust::Fixed(rustls_native_certs::load_native_certs().certs),
        };
        let user = &config.auth_info;
        let certificate = load(
            "certificate",
            user.client_certificate_data.as_deref(),
            &user.client_certificate,
        )?;
        let key = load(
            "key",
            user.client_key_data
                .as_ref()
                .map(ExposeSecret::expose_secret),
            &user.client_key,
        )?;
        let certificates = Self {
            trust,
            client: certificate.zip(key.map(Into::into)),
        };
        certificates.tls(None)?;
        Ok(certificates)
    }

    /// A plugin's certificate comes before the configured one.
    pub fn tls(
        &self,
        from_plugin: Option<&ClientCertificate>,
    ) -> Result<ClientConfig, ConfigError> {
        let trusted = match &self.trust {
            Trust::Anyone => None,
            Trust::Fixed(roots) => Some(roots.clone()),
            Trust::File(path, last) => {
                let mut last = last.lock();
                match CertificateDer::pem_file_iter(path)
                    .and_then(Iterator::collect::<Result<Vec<_>, _>>)
                {
                    Ok(roots) if !roots.is_empty() => *last = roots,
                    Err(error) if last.is_empty() => {
                        return Err(ConfigError(format!("reading {}: {error}", path.display())));
                    }
                    _ => {}
                }
                Some(last.clone())
            }
        };
        let identity = from_plugin
            .or(self.client.as_ref())
            .map(parse)
            .transpose()?;
        client_tls(trusted, identity)
            .map_err(|error| ConfigError(format!("the TLS settings: {error}")))
    }
}

/// The parser's errors are left out, because they quote the line at fault.
fn parse(
    (certificate, key): &ClientCertificate,
) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), ConfigError> {
    let not_pem = |what| ConfigError(format!("the client {what} is not in PEM form"));
    let chain =
        CertificateDer::pem_slice_iter(certificate.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain = chain
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| not_pem("certificate"))?;
    let key = PrivateKeyDer::from_pem_slice(key.expose_secret().as_bytes())
        .map_err(|_| not_pem("key"))?;
    Ok((chain, key))
}

fn load(
    what: &str,
    base64: Option<&str>,
    path: &Option<String>,
) -> Result<Option<String>, ConfigError> {
    let pem = match (base64.filter(|text| !text.is_empty()), path) {
        (Some(text), _) => {
            let digits: String = text.split_whitespace().collect();
            BASE64_STANDARD
                .decode(digits)
                .map_err(|_| ConfigError(format!("the client {what} is not base64")))?
        }
        (None, Some(path)) => {
            std::fs::read(path).map_err(|error| ConfigError(format!("reading {path}: {error}")))?
        }
        (None, None) => return Ok(None),
    };
    Ok(Some(String::from_utf8_lossy(&pem).into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pods_authority_is_kept_while_its_file_is_unreadable() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("ca.crt");
        let mut config = kube::Config::new("https://a.test".parse().unwrap());
        config.root_cert_file = Some(file.clone());
        assert!(Certificates::new(&config).is_err());
        let authority = rcgen::generate_simple_self_signed([]).unwrap();
        std::fs::write(&file, authority.cert.pem()).unwrap();
        let certificates = Certificates::new(&config).unwrap();
        std::fs::remove_file(&file).unwrap();
        assert!(certificates.tls(None).is_ok());
    }
}
