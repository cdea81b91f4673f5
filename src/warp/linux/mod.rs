//! The supervisor, on ptrace and seccomp.
//!
//! Warped time is real time plus an offset. `vdso` makes each process add the offset. `filter` stops a thread whenever
//! it sets a timeout, `syscalls` decodes the call, and `tracer` ends the wait at its warped deadline. `clock_driver`
//! increases the offset while `idle` finds every thread sleeping.

mod clock_driver;
mod file_clock;
mod filter;
mod idle;
mod launch;
mod peers;
mod process;
mod sys;
mod syscalls;
mod timerfd;
mod timers;
mod tracer;
mod vdso;
mod wait;

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

use clock_driver::ClockDriver;
use idle::THREAD_NAME;
use tracer::Tracer;

use super::spawn::SpawnRequest;
use super::status::SharedStatus;
use crate::clock::{Clock, WarpState};

/// While the supervisor is idle, its polling interval grows from this value to `MAX_POLL_INTERVAL`.
const MIN_POLL_INTERVAL: Duration = Duration::from_micros(10);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(1);

pub(super) fn start_supervisor(
    clock: Clock,
    warp_state: Arc<WarpState>,
    receiver_ports: Vec<u16>,
    requests: Receiver<SpawnRequest>,
    status: SharedStatus,
) -> io::Result<()> {
    let tracer = Tracer::new(clock.clone(), warp_state.clone(), receiver_ports, status)?;
    let clock_driver = ClockDriver::new(clock, warp_state);
    std::thread::Builder::new()
        .name(THREAD_NAME.into())
        .spawn(move || run_supervisor_loop(tracer, clock_driver, &requests))
        .map(drop)
}

/// Only the thread that attached to a tracee may send it ptrace requests, so all tracing runs on this thread.
fn run_supervisor_loop(mut tracer: Tracer, mut clock_driver: ClockDriver, requests: &Receiver<SpawnRequest>) {
    sys::minimize_timer_slack();
    let mut last_activity = Instant::now();
    loop {
        match requests.try_recv() {
            Ok(request) => _ = request.result_sender.send(tracer.launch_program(request.command)),
            Err(TryRecvError::Disconnected) => return,
            Err(TryRecvError::Empty) => {}
        }
        if tracer.handle_stops() | clock_driver.run_step(&mut tracer) {
            last_activity = Instant::now();
        } else {
            std::thread::sleep((last_activity.elapsed() / 4).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL));
        }
    }
}
