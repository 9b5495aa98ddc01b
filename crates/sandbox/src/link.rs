//! A forwarded port that can be cut, stalled or slowed.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::runtime;

/// A loopback port that leads to another. Clones share it, and it closes with the last.
#[derive(Clone)]
pub struct Link {
    address: SocketAddr,
    shared: Arc<Shared>,
    _listener: Arc<AbortOnDropHandle<()>>,
}

#[derive(Default)]
struct Shared {
    state: watch::Sender<State>,
    open: AtomicU64,
    accepted: AtomicU64,
    bytes: AtomicU64,
    redirected_to: Mutex<Option<SocketAddr>>,
}

#[derive(Clone, Copy, Default)]
struct State {
    flow: Flow,
    /// Counted so that a connection notices a cut that is over before it looks.
    cuts: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Flow {
    #[default]
    Free,
    Slow(Duration),
    Stalled,
    Cut,
}

impl Link {
    pub fn to(target: SocketAddr) -> Result<Self> {
        Self::to_any(vec![target])
    }

    /// Leads each connection to the next of `targets`, as a Service does with its pods.
    pub fn to_any(targets: Vec<SocketAddr>) -> Result<Self> {
        let listener = runtime::block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let address = listener.local_addr()?;
        let shared = Arc::<Shared>::default();
        let task = runtime::spawn(accept(listener, targets, shared.clone()));
        Ok(Self {
            address,
            shared,
            _listener: Arc::new(AbortOnDropHandle::new(task)),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The address as that of an API server.
    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// Closes every connection, and each new one as it arrives.
    pub fn cut(&self) {
        self.shared.state.send_modify(|state| {
            *state = State {
                flow: Flow::Cut,
                cuts: state.cuts + 1,
            }
        });
    }

    /// Closes every connection, and leads new ones to `target` at once.
    pub fn redirect(&self, target: SocketAddr) {
        *self.shared.redirected_to.lock() = Some(target);
        self.shared.state.send_modify(|state| state.cuts += 1);
    }

    /// Keeps connections open but holds their bytes back. They arrive, late, on [`Self::restore`].
    pub fn stall(&self) {
        self.set(Flow::Stalled);
    }

    /// Delays each chunk of bytes, in each direction.
    pub fn slow(&self, delay: Duration) {
        self.set(Flow::Slow(delay));
    }

    pub fn restore(&self) {
        self.set(Flow::Free);
    }

    fn set(&self, flow: Flow) {
        self.shared.state.send_modify(|state| state.flow = flow);
    }

    pub fn open_connections(&self) -> u64 {
        self.shared.open.load(Relaxed)
    }

    /// Including those that were closed at once because the link was cut.
    pub fn accepted_connections(&self) -> u64 {
        self.shared.accepted.load(Relaxed)
    }

    /// In both directions together.
    pub fn bytes_forwarded(&self) -> u64 {
        self.shared.bytes.load(Relaxed)
    }
}

async fn accept(listener: TcpListener, targets: Vec<SocketAddr>, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    for target in targets.into_iter().cycle() {
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        shared.accepted.fetch_add(1, Relaxed);
        let target = shared.redirected_to.lock().unwrap_or(target);
        let shared = shared.clone();
        connections.spawn(async move {
            let mut state = shared.state.subscribe();
            let cuts = state.borrow().cuts;
            shared.open.fetch_add(1, Relaxed);
            tokio::select! {
                biased;
                _ = state.wait_for(|state| state.flow == Flow::Cut || state.cuts != cuts) => {}
                _ = forward(client, target, &shared) => {}
            }
            shared.open.fetch_sub(1, Relaxed);
        });
    }
}

async fn forward(mut client: TcpStream, target: SocketAddr, shared: &Shared) -> io::Result<()> {
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    tokio::try_join!(
        pump(from_client, to_server, shared),
        pump(from_server, to_client, shared)
    )?;
    Ok(())
}

async fn pump(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, shared: &Shared) -> io::Result<()> {
    let mut state = shared.state.subscribe();
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let length = from.read(&mut buffer).await?;
        let flowing = state
            .wait_for(|state| state.flow != Flow::Stalled)
            .await
            .map(|state| state.flow);
        if let Ok(Flow::Slow(delay)) = flowing {
            tokio::time::sleep(delay).await;
        }
        if length == 0 {
            return to.shutdown().await;
        }
        to.write_all(&buffer[..length]).await?;
        shared.bytes.fetch_add(length as u64, Relaxed);
    }
}
