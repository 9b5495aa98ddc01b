//! What may stand between a controller and its API server: a gateway, or a proxy.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use tiphys_sandbox::KeyAndCertificate;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::*;

/// What the gateway does with a request, given its head.
pub enum Verdict {
    Pass(String),
    Refuse(u16),
    Hang,
    /// Passes a request that has no body, and ends it if it is idle for this long.
    CutWhenIdle(String, Duration),
    /// The same, holding the answer's headers until its body begins. Until then the end is a 504.
    HoldHeaders(String, Duration),
}

/// A server on loopback that leads to the test's cluster and nowhere else.
pub struct Front {
    pub address: SocketAddr,
    /// What each client first said.
    pub greetings: Arc<Mutex<Vec<String>>>,
    _task: AbortOnDropHandle<()>,
}

impl Front {
    /// Speaks plain HTTP/1.1, and points the Secret at itself.
    pub async fn gateway(
        place: &mut Place,
        decide: impl Fn(String) -> Verdict + Send + Sync + 'static,
    ) -> Result<Self> {
        let tls = client_tls(None, None)?;
        let (tls, target, decide) = (
            tokio_rustls::TlsConnector::from(Arc::new(tls)),
            place.cluster.address(),
            Arc::new(decide),
        );
        let front = Self::serve(move |mut client, greetings| {
            let (tls, decide) = (tls.clone(), decide.clone());
            async move {
                let head = read_head(&mut client).await?;
                greetings.lock().push(head.clone());
                let pass = async |head: &str| -> Result<_> {
                    let mut server = tls.connect("127.0.0.1".try_into()?, TcpStream::connect(target).await?).await?;
                    server.write_all(head.replacen("\r\n", "\r\nconnection: close\r\n", 1).as_bytes()).await?;
                    Ok(server)
                };
                match decide(head) {
                    Verdict::Pass(head) => _ = copy_bidirectional(&mut client, &mut pass(&head).await?).await?,
                    Verdict::CutWhenIdle(head, idle) => {
                        let mut server = pass(&head).await?;
                        client.write_all(read_head(&mut server).await?.as_bytes()).await?;
                        copy_until_idle(server, client, idle).await?;
                    }
                    Verdict::HoldHeaders(head, idle) => {
                        let mut server = pass(&head).await?;
                        let headers = read_head(&mut server).await?;
                        let Ok(first) = tokio::time::timeout(idle, server.read_u8()).await else {
                            return Ok(client.write_all(b"HTTP/1.1 504 No\r\nconnection: close\r\ncontent-length: 0\r\n\r\n").await?);
                        };
                        client.write_all(&[headers.as_bytes(), &[first?]].concat()).await?;
                        copy_until_idle(server, client, idle).await?;
                    }
                    Verdict::Refuse(code) => {
                        client.write_all(format!("HTTP/1.1 {code} No\r\nconnection: close\r\ncontent-length: 0\r\n\r\n").as_bytes()).await?;
                        client.read_to_end(&mut Vec::new()).await?;
                    }
                    Verdict::Hang => _ = client.read_to_end(&mut Vec::new()).await?,
                }
                Ok(())
            }
        })
        .await?;
        place.secret.server = format!("http://{}", front.address);
        Ok(front)
    }

    pub async fn http_proxy(target: SocketAddr) -> Result<Self> {
        Self::serve(move |client, greetings| tunnel(client, greetings, target)).await
    }

    pub async fn https_proxy(target: SocketAddr, own: &KeyAndCertificate) -> Result<Self> {
        let acceptor = acceptor(own)?;
        Self::serve(move |client, greetings| {
            let accepted = acceptor.accept(client);
            async move { tunnel(accepted.await?, greetings, target).await }
        })
        .await
    }

    /// Its greetings are `user:password port`.
    pub async fn socks5_proxy(target: SocketAddr) -> Result<Self> {
        async fn counted(client: &mut TcpStream) -> Result<String> {
            let mut bytes = vec![0; client.read_u8().await?.into()];
            client.read_exact(&mut bytes).await?;
            Ok(String::from_utf8(bytes)?)
        }
        Self::serve(move |mut client, greetings| async move {
            client.read_u8().await?;
            counted(&mut client).await?;
            client.write_all(&[5, 2]).await?;
            client.read_u8().await?;
            let (user, password) = (counted(&mut client).await?, counted(&mut client).await?);
            client.write_all(&[1, 0]).await?;
            // Version, command, reserved, address type and an IPv4 address.
            client.read_u64().await?;
            let port = client.read_u16().await?;
            greetings.lock().push(format!("{user}:{password} {port}"));
            client.write_all(&[5, 0, 0, 1, 127, 0, 0, 1, 0, 0]).await?;
            copy_bidirectional(&mut client, &mut TcpStream::connect(target).await?).await?;
            Ok(())
        })
        .await
    }

    /// Ends TLS with a certificate of its own, and answers every request with a version.
    pub async fn tls(own: &KeyAndCertificate) -> Result<Self> {
        let acceptor = acceptor(own)?;
        Self::serve(move |client, _| {
            let accepted = acceptor.accept(client);
            async move {
                let mut client = accepted.await?;
                read_head(&mut client).await?;
                client
                    .write_all(
                        b"HTTP/1.1 200 OK\r\ncontent-length: 19\r\n\r\n{\"gitVersion\":\"v1\"}",
                    )
                    .await?;
                Ok(client.shutdown().await?)
            }
        })
        .await
    }

    pub fn count(&self, part: &str) -> usize {
        self.greetings
            .lock()
            .iter()
            .filter(|greeting| greeting.contains(part))
            .count()
    }

    async fn serve<F>(
        handle: impl Fn(TcpStream, Arc<Mutex<Vec<String>>>) -> F + Send + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, greetings) = (listener.local_addr()?, Arc::default());
        let heard = Arc::clone(&greetings);
        let task = tokio::spawn(async move {
            let mut clients = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                clients.spawn(handle(client, Arc::clone(&heard)));
            }
        });
        Ok(Self {
            address,
            greetings,
            _task: AbortOnDropHandle::new(task),
        })
    }
}

fn acceptor(own: &KeyAndCertificate) -> Result<tokio_rustls::TlsAcceptor> {
    let certificate = PemObject::from_pem_slice(own.certificate.as_bytes())?;
    let provider = client_tls(None, None)?.crypto_provider().clone();
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![certificate],
            PemObject::from_pem_slice(own.key.as_bytes())?,
        )?;
    Ok(Arc::new(config).into())
}

async fn tunnel(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    greetings: Arc<Mutex<Vec<String>>>,
    target: SocketAddr,
) -> Result<()> {
    let head = read_head(&mut client).await?;
    greetings.lock().push(head);
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    copy_bidirectional(&mut client, &mut TcpStream::connect(target).await?).await?;
    Ok(())
}

async fn copy_until_idle(
    mut from: impl AsyncRead + Unpin,
    mut to: TcpStream,
    idle: Duration,
) -> Result<()> {
    let mut buffer = vec![0; 4096];
    while let length @ 1.. = tokio::time::timeout(idle, from.read(&mut buffer)).await?? {
        to.write_all(&buffer[..length]).await?;
    }
    Ok(())
}

async fn read_head(client: &mut (impl AsyncRead + Unpin)) -> Result<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(client.read_u8().await?);
    }
    Ok(String::from_utf8(head)?)
}
