//! An HTTP/1 and HTTP/2 server that owns its sockets, so that it can inject exact faults and timestamp the sender's actions.

mod buffered_stream;
mod certificate;
mod challenge;
mod decompression;
mod endpoint;
mod exchange;
mod fault_injection;
mod handler;
mod http1;
mod http2;
mod limits;
mod listener;
mod listener_control;
mod memory_budget;
mod partial_request;
mod peer;
mod registry;
mod request_error;
mod response;
mod server;
mod tls;
mod transport;

pub use certificate::{CertificateError, TlsIdentity};
pub use challenge::ChallengeHandler;
pub use endpoint::{EndpointConfig, EndpointInfo, TlsMode};
pub use handler::{ConnectionEvent, ReceivedRequest, RequestHandler, ResponsePlan};
pub use limits::Limits;
pub use listener::{Receiver, ReceiverError, ServerHandle};
pub use listener_control::ListenerControl;
pub use partial_request::PartialRequestEvent;
pub use request_error::{RequestError, TlsFailure, TruncationCause};
