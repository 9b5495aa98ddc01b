//! The sandbox's certificate authority and its random tokens.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow};
use base64::prelude::*;
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
};

/// An API server reads its token file once, so every token exists before its user has a name.
const TOKENS: usize = 4000;
const USER_PREFIX: &str = "sandbox-user-";

/// An administrator of every cluster in the sandbox, whom the audit log knows by name.
#[derive(Debug, Clone)]
pub struct Identity {
    /// The name that was asked for; from its second use on, followed by `~2`, `~3`...
    pub user: String,
    pub token: String,
}

/// Both in PEM.
#[derive(Debug, Clone)]
pub struct KeyAndCertificate {
    pub key: String,
    pub certificate: String,
}

pub(crate) struct Credentials {
    authority: CertifiedIssuer<'static, KeyPair>,
    tokens: Vec<String>,
    users: Mutex<Users>,
}

#[derive(Default)]
struct Users {
    /// In the order of their tokens.
    names: Vec<String>,
    uses: HashMap<String, usize>,
}

impl Credentials {
    pub fn generate() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, "tiphys-sandbox");
        Ok(Self {
            authority: CertifiedIssuer::self_signed(params, KeyPair::generate()?)?,
            tokens: (0..TOKENS).map(|_| random_token()).collect::<Result<_>>()?,
            users: Mutex::default(),
        })
    }

    pub fn authority_pem(&self) -> String {
        self.authority.pem()
    }

    pub fn authority_der(&self) -> rustls::pki_types::CertificateDer<'static> {
        self.authority.der().clone()
    }

    pub fn certificate(&self, user: &str, group: &str) -> Result<KeyAndCertificate> {
        let mut params = CertificateParams::new(["localhost".to_owned(), "127.0.0.1".to_owned()])?;
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, user);
        params
            .distinguished_name
            .push(DnType::OrganizationName, group);
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &self.authority)?.pem();
        Ok(KeyAndCertificate {
            key: key.serialize_pem(),
            certificate,
        })
    }

    pub fn token_file(&self) -> String {
        let line =
            |(index, token)| format!("{token},{USER_PREFIX}{index},{index},system:masters\n");
        self.tokens.iter().enumerate().map(line).collect()
    }

    pub fn identity(&self, name: &str) -> Result<Identity> {
        let mut users = self.users.lock();
        let token = self.tokens.get(users.names.len());
        let token = token
            .with_context(|| format!("a sandbox has only {TOKENS} identities"))?
            .clone();
        let uses = users.uses.entry(name.to_owned()).or_default();
        *uses += 1;
        let user = if *uses == 1 {
            name.to_owned()
        } else {
            format!("{name}~{uses}")
        };
        users.names.push(user.clone());
        Ok(Identity { user, token })
    }

    /// The name that we gave to the user whom an API server calls `username`.
    pub fn user_name(&self, username: String) -> String {
        let index = username
            .strip_prefix(USER_PREFIX)
            .and_then(|index| index.parse::<usize>().ok());
        index
            .and_then(|index| self.users.lock().names.get(index).cloned())
            .unwrap_or(username)
    }
}

/// Safe in URLs, CSV and command lines: it never starts with a dash.
pub(crate) fn random_token() -> Result<String> {
    let mut bytes = [0; 18];
    getrandom::fill(&mut bytes)
        .map_err(|error| anyhow!("the system has no randomness: {error}"))?;
    Ok(format!("t{}", BASE64_URL_SAFE_NO_PAD.encode(bytes)))
}
