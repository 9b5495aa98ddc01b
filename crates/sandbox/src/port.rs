//! Loopback ports for programs that cannot be handed a listening socket.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};

/// Below the range from which the kernel numbers outgoing connections, so that none of those can
/// take a port while its program is starting or being restarted.
const RANGE: Range<u16> = 15_000..32_000;

/// A free TCP port that no other sandbox on this machine will choose while this value lives.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    /// The UDP port of the same number is the lock: it works across processes and needs no file.
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        std::iter::repeat_with(|| SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(RANGE))))
            .take(1000)
            .find_map(|address| {
                let lock = UdpSocket::bind(address).ok()?;
                TcpListener::bind(address).ok()?;
                Some(Self {
                    address,
                    _lock: lock,
                })
            })
            .context("found no free port on 127.0.0.1")
    }

    pub fn number(&self) -> u16 {
        self.address.port()
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}
