//! Whether a server's certificate leads to a trusted one.

use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, ServerName,
    SignatureVerificationAlgorithm, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{Error, RootCertStore};
use x509_parser::certificate::X509Certificate;
use x509_parser::oid_registry::OID_X509_EXT_BASIC_CONSTRAINTS;

use super::{parse, refusal};

type Algorithms<'a> = &'a [&'a dyn SignatureVerificationAlgorithm];

#[derive(Debug)]
pub(super) struct Trusted {
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
}

impl Trusted {
    pub fn new(certificates: Vec<CertificateDer<'static>>) -> Result<Self, Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        if roots.is_empty() {
            return Err(Error::General("no certificate to trust was found".into()));
        }
        Ok(Self {
            certificates,
            roots,
        })
    }

    pub fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
        algorithms: Algorithms<'_>,
    ) -> Result<(), Error> {
        let parsed = parse(leaf)?;
        if parsed.version().0 < 2 {
            return Err(refusal::because(
                "the certificate is older than X.509 version 3, so it names no host: issue one with a subjectAltName".into(),
            ));
        }
        let validity = parsed.validity();
        let is_current = (validity.not_before.timestamp()..=validity.not_after.timestamp())
            .contains(&(now.as_secs() as i64));
        // Go asks for no issuer of a certificate that is itself in the trusted file.
        if !(is_current && self.certificates.contains(leaf)) {
            self.follow(leaf, &parsed, intermediates, now, algorithms)
                .map_err(|error| refusal::explain(error, self.involved(leaf, intermediates)))?;
        }
        verify_server_name(&ParsedCertificate::try_from(leaf)?, name)
    }

    /// Go accepts a server whose certificate is marked as an authority, and webpki does not. So
    /// webpki gets a copy without the mark, and makes all its other checks. Where it asks for the
    /// signature of that copy, the signature of the original is checked.
    fn follow(
        &self,
        leaf: &[u8],
        parsed: &X509Certificate<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
        algorithms: Algorithms<'_>,
    ) -> Result<(), Error> {
        let copy = CertificateDer::from(without_authority_mark(leaf, parsed));
        let parsed_copy = parse(&copy)?;
        let algorithms = Vec::from_iter(algorithms.iter().map(|&algorithm| OfOriginal {
            algorithm,
            copy: parsed_copy.tbs_certificate.as_ref(),
            original: parsed.tbs_certificate.as_ref(),
        }));
        let algorithms = Vec::from_iter(algorithms.iter().map(|it| it as _));
        let copy = ParsedCertificate::try_from(&copy)?;
        verify_server_cert_signed_by_trust_anchor(
            &copy,
            &self.roots,
            intermediates,
            now,
            &algorithms,
        )
    }

    /// What the server sent, and the trusted certificates that those name as their issuers.
    fn involved<'a>(
        &'a self,
        leaf: &'a CertificateDer<'a>,
        intermediates: &'a [CertificateDer<'a>],
    ) -> impl Iterator<Item = &'a CertificateDer<'a>> {
        let sent = std::iter::once(leaf).chain(intermediates);
        let issuers = Vec::from_iter(
            sent.clone()
                .filter_map(|it| Some(parse(it).ok()?.tbs_certificate.issuer)),
        );
        let is_issuer = move |root: &[u8]| {
            parse(root).is_ok_and(|root| {
                issuers
                    .iter()
                    .any(|it| it.as_raw() == root.subject().as_raw())
            })
        };
        sent.chain(self.certificates.iter().filter(move |it| is_issuer(it)))
    }
}

fn without_authority_mark(leaf: &[u8], parsed: &X509Certificate<'_>) -> Vec<u8> {
    let mut copy = leaf.to_vec();
    // In DER: a sequence, its length, and a boolean of one byte that is true.
    if let Ok(Some(constraints)) = parsed.get_extension_unique(&OID_X509_EXT_BASIC_CONSTRAINTS)
        && let [0x30, _, 0x01, 0x01, mark @ 0xff, ..] = constraints.value
        && let Some(at) = leaf.element_offset(mark)
    {
        copy[at] = 0;
    }
    copy
}

#[derive(Debug)]
struct OfOriginal<'a> {
    algorithm: &'a dyn SignatureVerificationAlgorithm,
    copy: &'a [u8],
    original: &'a [u8],
}

impl SignatureVerificationAlgorithm for OfOriginal<'_> {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let message = if message == self.copy {
            self.original
        } else {
            message
        };
        self.algorithm.verify_signature(key, message, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.signature_alg_id()
    }
}
