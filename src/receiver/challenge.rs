//! Standard Webhooks endpoint verification requests, which bypass the `RequestHandler` because they are not deliveries.

use std::fmt;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::ReceivedRequest;
use super::response::Header;

type HandlerFunction = dyn Fn(String, ReceivedRequest) -> BoxFuture<'static, Option<String>> + Send + Sync;

/// Maps a challenge and its request to the value of `webhook-challenge-response`, or to `None` if the key is unknown.
#[derive(Clone)]
pub struct ChallengeHandler(Arc<HandlerFunction>);

impl ChallengeHandler {
    pub fn new<F>(handler: impl Fn(String, ReceivedRequest) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<String>> + Send + 'static,
    {
        Self(Arc::new(move |challenge, received| handler(challenge, received).boxed()))
    }

    /// Returns the header of the response, or `None` if the key is unknown.
    pub(super) async fn create_header(&self, challenge: String, received: ReceivedRequest) -> Option<Header> {
        Some(("webhook-challenge-response", self.0(challenge, received).await?))
    }
}

impl Default for ChallengeHandler {
    fn default() -> Self {
        Self::new(async |_, _| None)
    }
}

impl fmt::Debug for ChallengeHandler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ChallengeHandler")
    }
}
