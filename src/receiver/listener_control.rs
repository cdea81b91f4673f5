//! Changes the state of a running receiver: its listening socket, its certificate and its open connections.

use std::io;
use std::sync::Arc;

use hookproof_checks::scenario::CertificateDefect;
use tokio::sync::{mpsc, oneshot};

use super::registry::ConnectionRegistry;

pub(super) enum ListenerCommand {
    Open,
    Close,
    SetCertificate(Option<CertificateDefect>),
}

/// Each command comes with the channel for its result.
pub(super) type CommandReceiver = mpsc::UnboundedReceiver<(ListenerCommand, oneshot::Sender<io::Result<()>>)>;

#[derive(Clone, Debug)]
pub struct ListenerControl {
    commands: mpsc::UnboundedSender<(ListenerCommand, oneshot::Sender<io::Result<()>>)>,
    pub(super) registry: Arc<ConnectionRegistry>,
}

impl ListenerControl {
    pub(super) fn new() -> (Self, CommandReceiver) {
        let (commands, receiver) = mpsc::unbounded_channel();
        (Self { commands, registry: Arc::default() }, receiver)
    }

    /// Returns once connections are refused, or accepted again. Closing also closes each established connection as
    /// soon as it is idle, because a pooled one would still reach the receiver.
    pub async fn set_open(&self, is_open: bool) -> io::Result<()> {
        self.execute(if is_open { ListenerCommand::Open } else { ListenerCommand::Close }).await
    }

    /// Returns once handshakes get a certificate with `defect` (`None`: the valid one), no earlier TLS session can be
    /// resumed, and every earlier connection is closed.
    pub async fn set_certificate(&self, defect: Option<CertificateDefect>) -> io::Result<()> {
        self.execute(ListenerCommand::SetCertificate(defect)).await
    }

    /// Closes each connection that has no request in progress.
    pub async fn close_idle_connections(&self) {
        self.registry.close_idle_connections().await;
    }

    /// Counts the accepted connections that neither side has closed.
    pub fn count_open_connections(&self) -> usize {
        self.registry.count_connections()
    }

    async fn execute(&self, command: ListenerCommand) -> io::Result<()> {
        let (result_sender, result_receiver) = oneshot::channel();
        let _ = self.commands.send((command, result_sender));
        result_receiver.await.unwrap_or_else(|_| Err(io::Error::other("the receiver has stopped")))
    }
}
