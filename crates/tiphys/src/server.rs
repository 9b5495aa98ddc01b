//! What the long-running commands share: a listening socket, and the signals that end them.

use std::net::{Ipv6Addr, SocketAddr};

use anyhow::Context;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};

pub const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A wildcard means IPv4 and IPv6, as it does to stock, or IPv4 alone on a host without the other.
pub async fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    if address.ip().is_unspecified()
        && let Ok(listener) = listen_on_both(address.port())
    {
        return Ok(listener);
    }
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}"))
}

fn listen_on_both(port: u16) -> std::io::Result<TcpListener> {
    const BACKLOG: u32 = 128;

    let socket = TcpSocket::new_v6()?;
    SockRef::from(&socket).set_only_v6(false)?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv6Addr::UNSPECIFIED, port).into())?;
    socket.listen(BACKLOG)
}

/// Catches SIGTERM and SIGINT from this call on, and completes at the first.
pub fn stop_signal() -> anyhow::Result<impl Future<Output = ()>> {
    let catch = |kind| signal(kind).context("cannot catch signals");
    let mut terminate = catch(SignalKind::terminate())?;
    let mut interrupt = catch(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
