//! Loopback ports for child processes.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};
use tokio::net::TcpSocket;

/// Below the ports that the kernel gives to outgoing connections and to `bind(0)`.
const PORTS: Range<u16> = 20_000..32_000;

/// A free TCP port that no other testbed takes while this value lives, even when nothing listens
/// on it. Displays as `127.0.0.1:PORT`.
#[derive(Debug)]
pub struct Port {
    addr: SocketAddr,
    /// The UDP port of the same number is the lock: it is machine-wide and dies with its process.
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let start = RandomState::new().hash_one(()) as usize % PORTS.len();
        PORTS
            .cycle()
            .skip(start)
            .take(PORTS.len())
            .find_map(|number| Self::claim(number).ok())
            .with_context(|| format!("no loopback port in {PORTS:?} is free"))
    }

    fn claim(number: u16) -> std::io::Result<Self> {
        let addr = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let _claim = UdpSocket::bind(addr)?;
        // Never listening, the probe blocks nobody even if a concurrent fork holds a copy of it.
        let probe = TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(addr)?;
        Ok(Self { addr, _claim })
    }

    pub fn number(&self) -> u16 {
        self.addr.port()
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.addr.fmt(f)
    }
}
