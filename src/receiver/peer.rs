//! What is known of one accepted connection.

use super::registry::Registration;

pub struct Peer {
    pub port: u16,
    pub is_second_origin: bool,
    /// Whether its ClientHello listed `h2`.
    pub offers_http2: bool,
    pub registration: Registration,
}

impl Peer {
    pub fn new(port: u16, is_second_origin: bool, registration: Registration) -> Self {
        Self { port, is_second_origin, offers_http2: false, registration }
    }

    /// Awaits `future` with the connection marked as idle. Returns `None` if the connection must be closed first.
    pub async fn run_while_idle<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        self.registration.set_idle(true);
        let output = tokio::select! {
            biased;
            output = future => Some(output),
            () = self.registration.wait_for_close_request() => None,
        };
        self.registration.set_idle(false);
        output
    }
}
