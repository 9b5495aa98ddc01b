//! What the pod at the other end of one connection is, and which fields it knows.
//!
//! A repo-server skips a field that it does not know, and renders something else. A version would
//! not settle the matter, as forks and unstamped builds exist. So each field is asked about itself.

use prost::Message;
use tiphys_argocd::{Settings, Version};
use tokio::sync::OnceCell;
use tonic::Code;
use tonic::transport::Channel;

use super::render::UPDATE_FOR_PATHS;
use crate::grpc::{Peer, RpcError};

const VERSION: &str = "/version.VersionService/Version";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ability {
    TagPrefix,
    AnyExtension,
    SignedHistory,
    AzurePrincipal,
}

/// What one call needs of the pod that answers it.
#[derive(Default)]
pub(super) struct Needs<'a> {
    pub abilities: Vec<Ability>,
    /// Settings that must mean the same to its version as to Tiphys.
    pub settings: Option<&'a Settings>,
}

/// The answers, each asked for when it is first needed.
#[derive(Default)]
pub(super) struct Knowledge {
    version: OnceCell<Option<Version>>,
    abilities: [OnceCell<bool>; 4],
}

#[derive(Clone, PartialEq, Message)]
struct VersionReply {
    #[prost(string, tag = "1")]
    pub version: String,
}

/// A request of `UpdateRevisionForPaths` that does nothing, and holds one field in a wrong wire
/// type. Only a server that knows the field objects to that.
#[derive(Clone, PartialEq, Message)]
struct Probe {
    #[prost(bytes = "vec", optional, tag = "1")]
    pub repo: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "5")]
    pub source: Option<Vec<u8>>,
    #[prost(bool, tag = "17")]
    pub source_integrity: bool,
}

impl Ability {
    fn probe(self) -> Probe {
        let mut probe = Probe::default();
        match self {
            // Field 15 as a number.
            Self::TagPrefix => probe.source = Some(vec![0x78, 0]),
            // Within field 10, field 5 as a text.
            Self::AnyExtension => probe.source = Some(vec![0x52, 2, 0x2a, 0]),
            Self::SignedHistory => probe.source_integrity = true,
            // Field 30 as a number.
            Self::AzurePrincipal => probe.repo = Some(vec![0xf0, 1, 0]),
        }
        probe
    }

    fn missing_from(self, version: Option<Version>) -> String {
        let (feature, since) = match self {
            Self::TagPrefix => ("`tagPrefix`", "3.5"),
            Self::AnyExtension => ("`directory.disableExtensionFilter`", "3.6"),
            Self::SignedHistory => ("the mode `strict` of `sourceIntegrity`", "3.5"),
            Self::AzurePrincipal => ("Azure service principals", "3.5"),
        };
        let of_version = version
            .map(|it| format!(" of Argo CD {it}"))
            .unwrap_or_default();
        format!(
            "the repo-server{of_version} does not know {feature}: upgrade it to {since} or later"
        )
    }
}

impl Knowledge {
    /// `None` if the pod answers without telling.
    pub async fn version(
        &self,
        peer: &Peer,
        channel: &Channel,
    ) -> Result<Option<Version>, RpcError> {
        let ask = || async {
            match peer.call::<(), VersionReply>(channel, VERSION, ()).await {
                Ok(reply) => Ok(Version::reported(&reply.version)),
                Err(error) if error.is_unanswered() => Err(error),
                Err(_) => Ok(None),
            }
        };
        self.version.get_or_try_init(ask).await.copied()
    }

    /// Why this pod must not answer a call with these needs, if there is a reason.
    pub async fn objection(
        &self,
        peer: &Peer,
        channel: &Channel,
        needs: &Needs<'_>,
        version: Option<Version>,
    ) -> Result<Option<String>, RpcError> {
        if let Some((version, settings)) = version.zip(needs.settings) {
            let hazards = version.hazards(settings);
            if !hazards.is_empty() {
                return Ok(Some(hazards.join(". ")));
            }
        }
        for &ability in &needs.abilities {
            let ask = || async {
                match peer
                    .call::<_, ()>(channel, UPDATE_FOR_PATHS, ability.probe())
                    .await
                {
                    Err(error) if error.is_unanswered() => Err(error),
                    Err(error) => Ok(
                        error.code == Code::Internal && error.message.contains("wrong wireType")
                    ),
                    Ok(()) => Ok(false),
                }
            };
            if !*self.abilities[ability as usize]
                .get_or_try_init(ask)
                .await?
            {
                return Ok(Some(ability.missing_from(version)));
            }
        }
        Ok(None)
    }
}
