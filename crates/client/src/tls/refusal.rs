//! Says in words why a certificate was refused, where rustls would blame the signature or list bytes.

use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::{CertificateError, Error, OtherError};
use x509_parser::certificate::X509Certificate;
use x509_parser::oid_registry::{
    OID_PKCS1_MD5WITHRSAENC, OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA, Oid,
};
use x509_parser::public_key::PublicKey;

const LEAST_RSA_BITS: usize = 2048;
const ECDSA_WITH_SHA1: &str = "1.2.840.10045.4.1";

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refusal(String);

pub(super) fn because(reason: String) -> Error {
    Error::Other(OtherError(Arc::new(Refusal(reason))))
}

pub(super) fn explain<'a>(
    error: Error,
    involved: impl IntoIterator<Item = &'a CertificateDer<'a>>,
) -> Error {
    use CertificateError::*;
    let is_unsupported = match &error {
        Error::InvalidCertificate(
            UnsupportedSignatureAlgorithmContext { .. }
            | UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        ) => true,
        // The second is what a client key that cannot be loaded gives.
        Error::InvalidCertificate(BadSignature) | Error::General(_) => false,
        _ => return error,
    };
    let mut involved = involved.into_iter().filter_map(|it| super::parse(it).ok());
    match involved.find_map(|it| weakness(&it, is_unsupported)) {
        Some(reason) => because(reason),
        None if is_unsupported => because(
            "a certificate uses an unsupported algorithm: issue it with RSA, Ed25519 or ECDSA on P-256, P-384 or P-521, and with SHA-256 or longer".into(),
        ),
        None => error,
    }
}

fn weakness(certificate: &X509Certificate<'_>, is_unsupported: bool) -> Option<String> {
    let is_weak = |it: &Oid| {
        [
            OID_PKCS1_MD5WITHRSAENC,
            OID_PKCS1_SHA1WITHRSA,
            OID_SHA1_WITH_RSA,
        ]
        .contains(it)
            || it.to_id_string() == ECDSA_WITH_SHA1
    };
    let (fault, remedy) = match certificate.public_key().parsed() {
        _ if is_unsupported && is_weak(&certificate.signature_algorithm.algorithm) => {
            ("is signed with SHA-1 or MD5".to_owned(), "SHA-256")
        }
        Ok(PublicKey::RSA(key)) if key.key_size() < LEAST_RSA_BITS => (
            format!("has an RSA key of {} bits", key.key_size()),
            "2048 bits or more",
        ),
        _ => return None,
    };
    let subject = certificate.subject().to_string();
    Some(format!(
        "the certificate {subject:.200?} {fault}, which is too weak: issue it again with {remedy}"
    ))
}
