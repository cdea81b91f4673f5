//! A proxy in the environment gets no call that is meant for loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

use crate::harness::{CommandOutput, TestDirectory};

/// Returns the proxy's URL, and a channel with the first line of each request. It forwards nothing.
fn start_proxy() -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, (sender, requests)) = (format!("http://{}", listener.local_addr().unwrap()), channel());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head = BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let _ = sender.send(head.collect::<Vec<_>>().swap_remove(0));
            let _ = client.write_all(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n");
        }
    });
    (url, requests)
}

fn run_conform_with_proxy(proxy: &str, directory: &TestDirectory, arguments: &str) -> CommandOutput {
    let mut command = directory.build_command(&format!("conform --checks retries-on-5xx {arguments}"));
    for name in ["http_proxy", "https_proxy", "all_proxy"] {
        command.env(name, proxy).env(name.to_uppercase(), proxy);
    }
    command.env_remove("no_proxy").env("NO_PROXY", "intranet.invalid").output().unwrap().into()
}

#[test]
fn only_a_step_for_a_remote_host_uses_the_proxy() {
    let (url, requests) = start_proxy();
    let target = format!("{}\n[[setup]]\nget = 'http://engine.invalid/setup'", hookproof::producer::presets::REFERENCE);
    run_conform_with_proxy(&url, &TestDirectory::new().with_file("t.toml", target), "--target t.toml")
        .assert_stdout_contains(0, &["1 pass"]);
    assert_eq!(requests.try_iter().collect::<Vec<_>>(), ["GET http://engine.invalid/setup HTTP/1.1"]);
}

#[test]
#[ignore = "needs curl"]
fn a_command_reaches_the_receiver_directly() {
    let (url, requests) = start_proxy();
    let host = if cfg!(target_os = "linux") { "127.0.0.2" } else { "127.0.0.1" };
    let arguments = format!("--listen {host}:0 -- curl --fail --retry 2 -d x '{{{{url}}}}'");
    run_conform_with_proxy(&url, &TestDirectory::new(), &arguments).assert_stdout_contains(0, &["1 pass"]);
    assert_eq!(requests.try_iter().count(), 0);
}
