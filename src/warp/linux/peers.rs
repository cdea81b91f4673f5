//! Detects a connection or a datagram to an unsupervised server, such as a database that runs on real time.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::libc;
use nix::unistd::Pid;
use socket2::{Socket, Type};

use super::process::Process;
use super::sys;
use crate::proc_info;
use crate::warp::status::{ProxyUpstream, SharedStatus};

/// The C library uses these for users, host names and logs. They do not affect the producer's timing.
const SYSTEM_SOCKETS: [&str; 5] = ["/run/nscd", "/run/systemd", "/run/dbus", "/var/lib/sss", "/dev/log"];
/// DNS, syslog, X-Ray, mDNS, Jaeger, StatsD and GELF, which do not affect the producer's timing.
const IGNORED_UDP_PORTS: [u16; 8] = [53, 514, 2000, 5353, 6831, 6832, 8125, 12201];
const NTP_PORT: u16 = 123;

pub struct PeerClassifier {
    receiver_ports: Vec<u16>,
    status: SharedStatus,
    /// Where supervised processes listen.
    ports: HashSet<u16>,
    paths: HashSet<PathBuf>,
    abstract_names: HashSet<Vec<u8>>,
    /// The addresses of datagram sockets that a supervised process was found to hold.
    datagram_addresses: HashSet<Address>,
}

#[derive(PartialEq, Eq, Hash)]
enum Address {
    Internet(SocketAddr),
    /// The bytes of `sun_path`.
    Unix(Vec<u8>),
}

impl Address {
    fn read_from(process: &Process, address: u64, length: u64) -> Option<Self> {
        let mut raw = vec![0; length.min(size_of::<libc::sockaddr_storage>() as u64) as usize];
        process.read(address, &mut raw).ok()?;
        let (family, rest) = raw.split_first_chunk()?;
        let ip: IpAddr = match u16::from_ne_bytes(*family).into() {
            libc::AF_INET => (*rest.get(2..)?.first_chunk::<4>()?).into(),
            libc::AF_INET6 => IpAddr::from(*rest.get(6..)?.first_chunk::<16>()?).to_canonical(),
            libc::AF_UNIX => return Some(Self::Unix(rest.to_vec())),
            _ => return None,
        };
        Some(Self::Internet(SocketAddr::new(ip, u16::from_be_bytes(*rest.first_chunk()?))))
    }
}

pub enum Peer {
    Receiver,
    Ignored,
    Unsupervised(String),
}

impl PeerClassifier {
    pub fn new(receiver_ports: Vec<u16>, status: SharedStatus) -> Self {
        Self {
            receiver_ports,
            status,
            ports: HashSet::new(),
            paths: HashSet::new(),
            abstract_names: HashSet::new(),
            datagram_addresses: HashSet::new(),
        }
    }

    pub fn record_listener(&mut self, process: Pid, fd: u64) {
        let Ok(socket) = sys::duplicate_fd(process, fd).map(Socket::from) else { return };
        let Ok(address) = socket.local_addr() else { return };
        disable_nagle(&socket);
        self.ports.extend(address.as_socket().map(|address| address.port()));
        self.paths.extend(address.as_pathname().and_then(|path| resolve_path(process, path)));
        self.abstract_names.extend(address.as_abstract_namespace().map(Vec::from));
    }

    pub fn classify_connect(
        &mut self,
        process: &Process,
        fd: u64,
        address: u64,
        length: u64,
        supervised: &HashMap<Pid, Process>,
    ) -> Peer {
        let Some(address) = Address::read_from(process, address, length) else { return Peer::Ignored };
        let socket = sys::duplicate_fd(process.id, fd).map(Socket::from).ok();
        let is_datagram = socket.as_ref().is_some_and(|socket| socket.r#type().is_ok_and(|kind| kind == Type::DGRAM));
        match address {
            // Resolvers connect to an address only to find its route, and send nothing.
            Address::Internet(peer) if is_datagram && !is_local(peer.ip()) && peer.port() != NTP_PORT => Peer::Ignored,
            Address::Internet(peer) if is_datagram && self.receiver_ports.contains(&peer.port()) => Peer::Ignored,
            _ if is_datagram => self.classify_datagram(process.id, address, supervised),
            Address::Unix(name) => {
                self.find_unsupervised_socket(process.id, &name).map_or(Peer::Ignored, Peer::Unsupervised)
            }
            Address::Internet(peer) if !is_local(peer.ip()) => Peer::Unsupervised(peer.to_string()),
            Address::Internet(peer) if self.receiver_ports.contains(&peer.port()) => Peer::Receiver,
            Address::Internet(peer) => match self.status.lock().proxy_upstreams.get(&peer.port()) {
                Some(ProxyUpstream::Unsupervised(address)) => Peer::Unsupervised(address.clone()),
                upstream if upstream.is_some() || self.ports.contains(&peer.port()) => {
                    socket.iter().for_each(disable_nagle);
                    Peer::Ignored
                }
                _ if is_listening(peer.port()) => Peer::Unsupervised(peer.to_string()),
                _ => Peer::Ignored,
            },
        }
    }

    pub fn classify_send(
        &mut self,
        process: &Process,
        address: u64,
        length: u64,
        supervised: &HashMap<Pid, Process>,
    ) -> Peer {
        Address::read_from(process, address, length)
            .map_or(Peer::Ignored, |address| self.classify_datagram(process.id, address, supervised))
    }

    /// A datagram socket never calls `listen`, so its owner is found by its inode.
    fn classify_datagram(&mut self, process: Pid, address: Address, supervised: &HashMap<Pid, Process>) -> Peer {
        let (name, inodes) = match &address {
            _ if self.datagram_addresses.contains(&address) => return Peer::Ignored,
            Address::Internet(peer) if IGNORED_UDP_PORTS.contains(&peer.port()) => return Peer::Ignored,
            Address::Internet(peer) if !is_local(peer.ip()) => return Peer::Unsupervised(peer.to_string()),
            Address::Internet(peer) => (peer.to_string(), find_udp_inodes(peer.port())),
            Address::Unix(path) => match self.find_unsupervised_socket(process, path) {
                Some(name) => (name, find_unix_inodes(path)),
                None => return Peer::Ignored,
            },
        };
        if inodes.is_empty() {
            Peer::Ignored
        } else if supervised.keys().any(|id| proc_info::holds_socket(id.as_raw(), &inodes)) {
            self.datagram_addresses.insert(address);
            Peer::Ignored
        } else {
            Peer::Unsupervised(name)
        }
    }

    /// The name of a Unix socket that no supervised process listens on.
    fn find_unsupervised_socket(&self, process: Pid, address: &[u8]) -> Option<String> {
        if let [0, name @ ..] = address {
            let is_unsupervised = !self.abstract_names.contains(name) && !find_unix_inodes(address).is_empty();
            return is_unsupervised.then(|| format!("@{}", name.escape_ascii()));
        }
        let name = address.split(|byte| *byte == 0).next().filter(|name| !name.is_empty())?;
        let path = resolve_path(process, Path::new(OsStr::from_bytes(name)))?;
        let is_known = self.paths.contains(&path) || SYSTEM_SOCKETS.iter().any(|directory| path.starts_with(directory));
        (!is_known).then(|| path.display().to_string())
    }
}

fn resolve_path(process: Pid, path: &Path) -> Option<PathBuf> {
    Path::new(&format!("/proc/{process}/cwd")).join(path).canonicalize().ok()
}

/// Nagle's algorithm can delay a write until a delayed ACK: 40 ms of real time in which both ends appear idle.
fn disable_nagle(socket: &Socket) {
    // This fails for a socket that is not TCP.
    socket.set_tcp_nodelay(true).ok();
}

/// Only an address of this machine can be bound.
fn is_local(ip: IpAddr) -> bool {
    ip.is_loopback() || std::net::UdpSocket::bind((ip, 0)).is_ok()
}

/// A producer may connect to its database before the database is listening.
fn is_listening(port: u16) -> bool {
    proc_info::find_listener_inodes(port).is_ok_and(|inodes| !inodes.is_empty())
}

fn find_udp_inodes(port: u16) -> Vec<u64> {
    let sockets = [procfs::net::udp(), procfs::net::udp6()].into_iter().flatten().flatten();
    sockets.filter(|socket| socket.local_address.port() == port).map(|socket| socket.inode).collect()
}

/// The Unix sockets that are bound to `sun_path`. The kernel's table shows each NUL of an abstract name as `@`.
/// procfs would truncate a name at a space, and reject the table if any name is not UTF-8.
fn find_unix_inodes(sun_path: &[u8]) -> Vec<u64> {
    let name = match String::from_utf8_lossy(sun_path) {
        name if name.starts_with('\0') => name.replace('\0', "@"),
        path => path.split('\0').take(1).collect(),
    };
    let (table, suffix) = (std::fs::read("/proc/net/unix").unwrap_or_default(), format!(" {name}"));
    let table = String::from_utf8_lossy(&table);
    table.lines().filter_map(|row| row.strip_suffix(&suffix)?.split_whitespace().nth(6)?.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{self, UnixListener};

    use super::*;

    #[test]
    fn an_abstract_socket_is_reported_while_an_unsupervised_process_holds_it() {
        let name = format!("hookproof-peers-{}", Pid::this());
        let address = format!("\0{name}");
        let mut peers = PeerClassifier::new(vec![9], SharedStatus::default());
        assert_eq!(peers.find_unsupervised_socket(Pid::this(), address.as_bytes()), None);

        let server = UnixListener::bind_addr(&net::SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        assert_eq!(peers.find_unsupervised_socket(Pid::this(), address.as_bytes()), Some(format!("@{name}")));

        peers.record_listener(Pid::this(), server.as_raw_fd() as u64);
        assert_eq!(peers.find_unsupervised_socket(Pid::this(), address.as_bytes()), None);
    }
}
