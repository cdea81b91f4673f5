//! Bounded buffers for a program's output.

use std::sync::{Arc, Mutex};

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::task::JoinHandle;

use crate::producer::excerpt::MAX_REDACTED_BYTES;
use crate::producer::lock;

/// The maximum size of a response body or stdout that captures can read.
pub const MAX_OUTPUT_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub enum TruncationMode {
    /// Keeps [`MAX_OUTPUT_BYTES`] plus one byte, so that truncation is detectable.
    KeepHead,
    KeepTail,
}

/// The retained output of one or more streams. Clones share the buffer.
#[derive(Clone, Default)]
pub struct OutputBuffer(Arc<Mutex<Vec<u8>>>);

impl OutputBuffer {
    /// Reads a stream to its end in the background, so that its writer never blocks.
    pub fn spawn_reader(
        &self,
        mut stream: impl AsyncRead + Send + Unpin + 'static,
        truncation: TruncationMode,
    ) -> JoinHandle<()> {
        let buffer = self.clone();
        tokio::spawn(async move {
            let mut chunk = vec![0; 8 << 10];
            while let Ok(length @ 1..) = stream.read(&mut chunk).await {
                let mut bytes = lock(&buffer.0);
                bytes.extend_from_slice(&chunk[..length]);
                let excess = bytes.len().saturating_sub(MAX_REDACTED_BYTES);
                match truncation {
                    TruncationMode::KeepHead => bytes.truncate(MAX_OUTPUT_BYTES + 1),
                    TruncationMode::KeepTail => drop(bytes.drain(..excess)),
                }
            }
        })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        lock(&self.0).clone()
    }
}
