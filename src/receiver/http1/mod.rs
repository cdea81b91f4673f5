//! HTTP/1.0 and HTTP/1.1.

mod connection;
mod exchange;
mod head;
mod parser;

pub use connection::ConnectionUsage;
pub use head::decode_text;
