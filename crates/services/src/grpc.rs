//! One gRPC call to one of Argo CD's services.

use std::error::Error;
use std::time::Duration;

use http::uri::PathAndQuery;
use tonic::Code;
use tonic::client::Grpc;
use tonic::transport::Channel;
use tonic_prost::ProstCodec;

/// A failed call, worded as Go words it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("rpc error: code = {} desc = {message}", code_name(*code))]
pub struct RpcError {
    pub(crate) code: Code,
    pub(crate) message: String,
}

fn code_name(code: Code) -> String {
    match code {
        Code::Cancelled => "Canceled".to_owned(),
        code => format!("{code:?}"),
    }
}

impl RpcError {
    /// If so, the server may or may not have acted.
    pub fn is_unanswered(&self) -> bool {
        matches!(self.code, Code::Unavailable | Code::DeadlineExceeded)
    }
}

/// A limit of zero is none.
pub(crate) async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, RpcError>>,
) -> Result<T, RpcError> {
    let limit = if limit.is_zero() {
        Duration::MAX
    } else {
        limit
    };
    tokio::time::timeout(limit, call)
        .await
        .map_err(|_| RpcError {
            code: Code::DeadlineExceeded,
            message: "context deadline exceeded".to_owned(),
        })?
}

pub(crate) struct Peer {
    /// Such as `repo-server`.
    pub service: &'static str,
    pub address: String,
    pub max_message_bytes: usize,
}

impl Peer {
    pub fn new(service: &'static str, address: &str, max_message_bytes: usize) -> Self {
        let address = address.trim_start_matches("dns:///").to_owned();
        Self {
            service,
            address,
            max_message_bytes,
        }
    }

    pub fn unavailable(&self, error: &dyn Error) -> RpcError {
        let cause = std::iter::successors(Some(error), |&error| error.source()).last();
        let (service, address, cause) = (self.service, &self.address, cause.unwrap_or(error));
        RpcError {
            code: Code::Unavailable,
            message: format!("connection error: {service} {address}: {cause}"),
        }
    }

    pub async fn call<Request, Reply>(
        &self,
        channel: &Channel,
        path: &'static str,
        request: Request,
    ) -> Result<Reply, RpcError>
    where
        Request: prost::Message + 'static,
        Reply: prost::Message + Default + 'static,
    {
        let (bytes, limit) = (request.encoded_len(), self.max_message_bytes);
        if bytes > limit {
            return Err(RpcError {
                code: Code::OutOfRange,
                message: format!(
                    "the request has {bytes} bytes, and ARGOCD_GRPC_MAX_SIZE_MB allows {limit}"
                ),
            });
        }
        let mut grpc = Grpc::new(channel.clone()).max_decoding_message_size(limit);
        let path = PathAndQuery::from_static(path);
        grpc.ready()
            .await
            .map_err(|error| self.unavailable(&error))?;
        let mut request = tonic::Request::new(request);
        if let Some(parent) = crate::traces::traceparent() {
            request.metadata_mut().insert("traceparent", parent);
        }
        match grpc.unary(request, path, ProstCodec::default()).await {
            Ok(reply) => Ok(reply.into_inner()),
            // A status that the server sent has no source.
            Err(status) if status.source().is_some() => Err(self.unavailable(&status)),
            Err(status) => Err(RpcError {
                code: status.code(),
                message: status.message().to_owned(),
            }),
        }
    }
}
