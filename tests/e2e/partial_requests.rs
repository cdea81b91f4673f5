//! A retry that is slow to arrive.

use crate::harness::TestDirectory;

/// Forks a child whose retry pauses in its body for several times `longest_gap`.
const SENDER: &str = r#"
import os, socket, sys, time, urllib.parse
url = urllib.parse.urlsplit(sys.argv[1])
def is_accepted(pause):
    wire = socket.create_connection((url.hostname, url.port))
    wire.sendall(f"POST {url.path} HTTP/1.1\r\nHost: {url.netloc}\r\nContent-Length: 2\r\n\r\n{{".encode())
    time.sleep(pause)
    wire.sendall(b"}")
    return b" 200 " in wire.recv(100)
if os.fork() == 0:
    os.setsid()
    os.closerange(0, 3)
    if not is_accepted(0):
        time.sleep(0.3)
        is_accepted(8)
"#;
const TARGET: &str = "[[trigger]]\nrun = ['python3', 'send.py', '{{url}}']\n[promises]\nlongest_gap = '1s'";

#[test]
#[ignore = "needs python3"]
fn partly_received_retry_is_not_an_idle_period() {
    let directory = TestDirectory::new().with_file("send.py", SENDER).with_file("t.toml", TARGET);
    directory.run_conform("--target t.toml --checks retries-on-429").assert_passes_except(&[]);
}
