//! Tests the receiver through real sockets.

mod control;
mod exchange;
mod faults;
mod fixture;
mod http2;
mod http2_client;
mod limits;
mod partial_requests;
mod request_errors;
mod response_variants;
mod tls;
