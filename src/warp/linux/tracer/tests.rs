//! Job control and termination of real tracees. Each test's thread is the tracer, and moves the clock itself.

use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::Tracer;
use crate::clock::{Clock, WarpState};
use crate::warp::TracedChild;
use crate::warp::status::SharedStatus;

fn create_tracer() -> Tracer {
    let warp_state = Arc::new(WarpState::default());
    let clock = Clock::start().with_warp_state(warp_state.clone());
    Tracer::new(clock, warp_state, vec![9], SharedStatus::default()).unwrap()
}

fn launch_group(tracer: &mut Tracer, argv: &[&str]) -> TracedChild {
    let mut command = Command::new(argv[0]);
    std::os::unix::process::CommandExt::process_group(command.args(&argv[1..]).stdout(Stdio::piped()), 0);
    tracer.launch_program(command).unwrap()
}

fn signal_group(child: &TracedChild, signal: Signal) {
    killpg(Pid::from_raw(child.id.cast_signed()), signal).unwrap();
}

#[track_caller]
fn run_until(tracer: &mut Tracer, condition: impl Fn(&Tracer) -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        let has_stops = tracer.handle_stops() | tracer.expire_waits(tracer.clock.now(), |wait| wait.range.to);
        if !has_stops && condition(tracer) {
            return;
        }
        assert!(Instant::now() < deadline, "the condition did not hold within 60 s");
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn count_long_waits(tracer: &Tracer) -> usize {
    let waits = tracer.threads.values().filter_map(|thread| thread.get_active_wait());
    waits.filter(|wait| wait.range.length() > Duration::from_secs(900)).count()
}

/// Stops `argv` once it is in `wait_count` waits of 1,000 s, jumps past their end, and continues it. Returns its output.
fn suspend_past_deadlines(argv: &[&str], wait_count: usize, on_stopped: impl FnOnce()) -> String {
    let mut tracer = create_tracer();
    let mut child = launch_group(&mut tracer, argv);
    run_until(&mut tracer, |tracer| count_long_waits(tracer) == wait_count && tracer.is_sleeping());

    signal_group(&child, Signal::SIGSTOP);
    run_until(&mut tracer, |tracer| tracer.get_next_deadline(|wait| wait.range.to).is_none() && tracer.is_sleeping());
    on_stopped();
    let (warp_state, offset) = (tracer.warp_state.clone(), Duration::from_secs(2_000));
    warp_state.advance(warp_state.get_snapshot(), offset, tracer.clock.now() + offset, || tracer.set_offset(offset));
    let resume_time = Instant::now() + Duration::from_millis(200);
    run_until(&mut tracer, |_| Instant::now() > resume_time);
    assert!(child.exit.borrow().is_none() && tracer.is_sleeping() && tracer.is_descheduled());

    signal_group(&child, Signal::SIGCONT);
    run_until(&mut tracer, |_| child.exit.borrow().is_some());
    assert!(child.exit.borrow().is_some_and(|status| status.success()) && !tracer.has_failed());
    let mut output = String::new();
    child.stdout.take().unwrap().read_to_string(&mut output).unwrap();
    output
}

#[test]
fn a_stopped_group_is_idle_and_its_expired_waits_end_when_it_continues() {
    assert_eq!(
        suspend_past_deadlines(&["sh", "-c", "sleep 1000 & sleep 1000 && wait && echo ended"], 2, || ()),
        "ended\n"
    );
}

#[test]
#[ignore = "needs Python"]
fn input_that_came_during_a_stop_takes_precedence_over_the_timeout() {
    let script = r#"
import os, select, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
os.mkfifo(sys.argv[1])
fifo, poller = os.open(sys.argv[1], os.O_RDWR), select.poll()
poller.register(fifo, select.POLLIN)
waits = [
    lambda: time.sleep(1000),
    lambda: threading.Event().wait(1000),
    lambda: select.epoll().poll(1000),
    lambda: select.select([], [], [], 1000)[0],
    lambda: len(poller.poll(1000_000)),
    lambda: len(select.select([fifo], [], [], 1000)[0]),
]
print(*ThreadPoolExecutor(len(waits)).map(lambda wait: wait(), waits))
"#;
    let directory = tempfile::tempdir().unwrap();
    let fifo = directory.path().join("fifo");
    let argv = ["python3", "-IS", "-c", script, fifo.to_str().unwrap()];
    assert_eq!(suspend_past_deadlines(&argv, 6, || std::fs::write(&fifo, "x").unwrap()), "None False [] [] 1 1\n");
}

#[test]
fn a_group_that_is_killed_at_any_moment_leaves_no_state() {
    let mut tracer = create_tracer();
    for round in 0..40 {
        let child = launch_group(&mut tracer, &["sh", "-c", "sleep 1000 & sleep 1000 & wait"]);
        match round % 4 {
            0 => {}
            1 => run_until(&mut tracer, |tracer| tracer.processes.len() > 1),
            _ => run_until(&mut tracer, |tracer| count_long_waits(tracer) == 2),
        }
        if round % 4 == 3 {
            signal_group(&child, Signal::SIGSTOP);
            run_until(&mut tracer, |tracer| count_long_waits(tracer) == 0);
        }
        signal_group(&child, Signal::SIGKILL);
        run_until(&mut tracer, |tracer| child.exit.borrow().is_some() && tracer.threads.is_empty());
    }
    assert!(tracer.processes.is_empty() && tracer.exit_senders.is_empty() && !tracer.has_failed());
}

/// Runs `argv` to its end, and jumps to each next deadline. Returns its output.
fn run_with_jumps(argv: &[&str]) -> String {
    let mut tracer = create_tracer();
    let mut child = launch_group(&mut tracer, argv);
    loop {
        // The scan is repeated, because a thread is briefly in the state `S` before it blocks.
        run_until(&mut tracer, |tracer| {
            let cpu_time = tracer.read_cpu_time();
            std::thread::sleep(Duration::from_millis(2));
            tracer.is_sleeping() && tracer.is_descheduled() && tracer.read_cpu_time() == cpu_time
        });
        if child.exit.borrow().is_some() {
            return std::io::read_to_string(child.stdout.take().unwrap()).unwrap();
        }
        tracer.find_socket_waits(tracer.read_cpu_time());
        if let Some(deadline) = tracer.get_next_deadline(|wait| wait.range.to) {
            let warp_state = tracer.warp_state.clone();
            let offset = warp_state.offset() + (deadline - tracer.clock.now());
            warp_state.advance(warp_state.get_snapshot(), offset, deadline, || tracer.set_offset(offset));
        }
    }
}

#[test]
fn each_intercepted_call_behaves_as_without_the_warp() {
    let directory = tempfile::tempdir().unwrap();
    let (source, program) = (directory.path().join("time_calls.c"), directory.path().join("time_calls"));
    std::fs::write(&source, include_str!("time_calls.c")).unwrap();
    let compiler = Command::new("cc").args(["-Wall", "-Wextra", "-Werror", "-o"]).args([&program, &source]).status();
    assert!(compiler.unwrap().success());

    let kernel_output = String::from_utf8(Command::new(&program).arg("30").output().unwrap().stdout).unwrap();
    assert!(kernel_output.ends_with("end: ok\n") && !kernel_output.contains("wrong"), "{kernel_output}");
    assert_eq!(run_with_jumps(&[program.to_str().unwrap(), "600000"]), kernel_output);
}
