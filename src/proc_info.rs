//! Looks up processes and their sockets in Linux's `/proc`.

use std::io::Read;

use procfs::net::{self, TcpState};
use procfs::process::{FDTarget, Process, Status};
use procfs::{FromRead, ProcResult};

/// `id` is that of a process or a thread. `Process::status` would reject a name that is not UTF-8, which results when
/// the kernel truncates a name inside a character.
pub fn read_status(id: i32) -> ProcResult<Status> {
    let mut bytes = Vec::new();
    Process::new(id)?.open_relative("status")?.read_to_end(&mut bytes)?;
    Status::from_read(String::from_utf8_lossy(&bytes).as_bytes())
}

/// Returns the inodes of the TCP sockets that listen on `port`.
pub fn find_listener_inodes(port: u16) -> ProcResult<Vec<u64>> {
    find_tcp_inodes(port, TcpState::Listen)
}

pub fn find_tcp_inodes(local_port: u16, state: TcpState) -> ProcResult<Vec<u64>> {
    let sockets = net::tcp()?.into_iter().chain(net::tcp6().unwrap_or_default());
    let matches = sockets.filter(|socket| socket.state == state && socket.local_address.port() == local_port);
    Ok(matches.map(|socket| socket.inode).collect())
}

/// Whether the process `pid` has a descriptor for one of the sockets in `inodes`.
pub fn holds_socket(pid: i32, inodes: &[u64]) -> bool {
    let mut descriptors = Process::new(pid).and_then(|process| process.fd()).into_iter().flatten().flatten();
    descriptors.any(|descriptor| matches!(descriptor.target, FDTarget::Socket(inode) if inodes.contains(&inode)))
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn status_is_read_for_a_name_that_is_not_utf8() {
        let status = std::thread::spawn(|| {
            nix::sys::prctl::set_name(c"caf\xc3").unwrap();
            read_status(nix::unistd::gettid().as_raw())
        });
        let status = status.join().unwrap().unwrap();
        assert_eq!((status.name.as_str(), status.tgid), ("caf\u{fffd}", std::process::id().cast_signed()));
    }

    #[test]
    fn a_listener_is_attributed_to_its_process() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let inodes = find_listener_inodes(listener.local_addr().unwrap().port()).unwrap();
        assert!(holds_socket(std::process::id().cast_signed(), &inodes));
        assert!(!holds_socket(std::os::unix::process::parent_id().cast_signed(), &inodes));
    }
}
