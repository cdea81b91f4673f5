//! Why a run tested nothing.

use std::fmt::Write;

use crate::producer::StepError;
use crate::receiver::ReceiverError;
use crate::warp::WarpError;

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Receiver(#[from] ReceiverError),
    #[error(transparent)]
    Step(#[from] StepError),
    #[error(transparent)]
    Warp(#[from] WarpError),
    #[error(
        "`--advertise` needs a fixed port to lead to: add `--listen 0.0.0.0:PORT` for a container or another host, \
         or `--listen PORT` for a tunnel"
    )]
    NoFixedPort,
    #[error("cannot choose a port for the receiver: {0}")]
    NoFreePort(std::io::Error),
    #[error("no delivery arrived, so nothing was tested\n{observed}{}", format_details(causes, output))]
    NoDelivery { observed: String, causes: Vec<String>, output: String },
}

fn format_details(causes: &[String], output: &str) -> String {
    let mut text = String::new();
    if !causes.is_empty() {
        text += "\n\nLikely causes:";
        causes.iter().for_each(|cause| _ = write!(text, "\n  - {cause}"));
    }
    if !output.trim().is_empty() {
        _ = write!(text, "\n\nThe producer's last output:\n{}", output.trim_end());
    }
    text
}
