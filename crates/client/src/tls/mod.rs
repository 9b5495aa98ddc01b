//! TLS that accepts the certificates Go would, for clusters and for Argo CD's services alike.

mod chain;
mod p521;
mod refusal;

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{
    CertificateDer, PrivateKeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, SignatureScheme};
use x509_parser::certificate::X509Certificate;

use self::chain::Trusted;

/// With nothing `trusted`, the server is not authenticated at all.
pub fn client_tls(
    trusted: Option<Vec<CertificateDer<'static>>>,
    identity: Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>,
) -> Result<ClientConfig, rustls::Error> {
    let mut provider = crypto::aws_lc_rs::default_provider();
    provider.kx_groups.push(&p521::Group);
    let provider = Arc::new(provider);
    let verifier = Verifier {
        algorithms: provider.signature_verification_algorithms,
        trusted: trusted.map(Trusted::new).transpose()?,
    };
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let Some((chain, key)) = identity else {
        return Ok(builder.with_no_client_auth());
    };
    let key = (provider.key_provider.load_private_key(key))
        .map_err(|error| refusal::explain(error, chain.first()))?;
    // rustls's own way parses the certificate, and refuses the version 1 that `openssl x509 -req` makes.
    let identity = CertifiedKey::new(chain, key);
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))))
}

/// Unlike rustls, this reads every version of X.509.
fn parse(certificate: &[u8]) -> Result<X509Certificate<'_>, CertificateError> {
    let parsed = x509_parser::parse_x509_certificate(certificate);
    Ok(parsed.map_err(|_| CertificateError::BadEncoding)?.1)
}

fn public_key(certificate: &[u8]) -> Result<SubjectPublicKeyInfoDer<'_>, CertificateError> {
    Ok(parse(certificate)?.tbs_certificate.subject_pki.raw.into())
}

#[derive(Debug)]
struct Verifier {
    algorithms: WebPkiSupportedAlgorithms,
    trusted: Option<Trusted>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(trusted) = &self.trusted {
            trusted.verify(leaf, intermediates, name, now, self.algorithms.all)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = public_key(certificate)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key)
            .map_err(|_| CertificateError::BadEncoding)?;
        // In TLS 1.2 a scheme does not fix the curve, so it stands for several algorithms.
        let schemes = self.algorithms.mapping.iter();
        let is_valid = schemes
            .filter(|(scheme, _)| *scheme == signed.scheme)
            .flat_map(|(_, algorithms)| *algorithms)
            .any(|it| {
                key.verify_signature(*it, message, signed.signature())
                    .is_ok()
            });
        match is_valid {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(refusal::explain(
                CertificateError::BadSignature.into(),
                [certificate],
            )),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = public_key(certificate)?;
        crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
            .map_err(|error| refusal::explain(error, [certificate]))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
