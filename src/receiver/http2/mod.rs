//! HTTP/2, on the `h2` crate.
//!
//! A connection is never closed to keep probes apart, as over HTTP/1. That would take a GOAWAY, on which some clients
//! fail every request in flight. A fault that ends the connection instead waits until its stream is the only one.

mod connection;
mod exchange;
mod frame_observer;
mod frames;
mod request;
mod stream_tracker;

pub use connection::serve_connection;
pub use frames::PREFACE_LINE;
