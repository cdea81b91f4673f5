//! Reserves a TCP port that another process will bind.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use socket2::{Domain, Socket, Type};

/// Below every system's default ephemeral range, so that the kernel assigns none of them to another socket.
const PORTS: Range<u16> = 20_000..26_000;
/// A port is locked by binding the UDP port this far above it, because its user may need the same number for UDP.
const LOCK_OFFSET: u16 = PORTS.end - PORTS.start;

/// A free port that no other reservation, in this process or another, gets until this is dropped.
#[derive(Debug)]
pub struct ReservedPort {
    number: u16,
    _lock: UdpSocket,
}

impl ReservedPort {
    pub fn reserve() -> io::Result<Self> {
        let first = fastrand::u16(PORTS);
        let mut candidates = (first..PORTS.end).chain(PORTS.start..first).map(Self::reserve_number);
        let is_unavailable = |error: &io::Error| {
            // Windows denies access to the ranges that it excludes.
            matches!(error.kind(), io::ErrorKind::AddrInUse | io::ErrorKind::PermissionDenied)
        };
        candidates.find(|result| !result.as_ref().is_err_and(is_unavailable)).unwrap_or_else(|| {
            Err(io::Error::other(format!("no port from {} to {} is free", PORTS.start, PORTS.end - 1)))
        })
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    fn reserve_number(number: u16) -> io::Result<Self> {
        let lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number + LOCK_OFFSET))?;
        // On every address and without SO_REUSEADDR, as the strictest server would bind it. It never listens.
        Socket::new(Domain::IPV4, Type::STREAM, None)?
            .bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, number)).into())?;
        Ok(Self { number, _lock: lock })
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn reserved_port_is_not_reserved_again() {
        let port = ReservedPort::reserve().unwrap();
        assert_eq!(ReservedPort::reserve_number(port.number).unwrap_err().kind(), io::ErrorKind::AddrInUse);
    }

    #[test]
    fn port_with_a_listener_is_not_reserved() {
        let port = ReservedPort::reserve().unwrap();
        let (number, _listener) = (port.number, TcpListener::bind((Ipv4Addr::LOCALHOST, port.number)).unwrap());
        drop(port);
        assert_eq!(ReservedPort::reserve_number(number).unwrap_err().kind(), io::ErrorKind::AddrInUse);
    }

    #[test]
    fn kernel_does_not_assign_a_reserved_port() {
        let listeners: Vec<_> = (0..200).map(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap()).collect();
        assert!(listeners.iter().all(|listener| !PORTS.contains(&listener.local_addr().unwrap().port())));
    }
}
