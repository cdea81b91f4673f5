//! The drain at shutdown.

use std::time::Duration;

use hookproof_reference::Settings;

use crate::fixture::{TestEngine, wait_until};
use crate::receiver::Step::Delay;

#[tokio::test]
async fn an_attempt_in_flight_finishes_unless_the_engine_drops_on_shutdown() {
    for (defects, expected_outcome) in [(&[][..], "HTTP 200"), (&["drops-on-shutdown"], "cancelled")] {
        let settings = Settings { drain_timeout: Duration::from_secs(30), ..Settings::default() };
        let engine = TestEngine::with_defects(defects, settings).await;
        let (receiver, _) = engine.subscribe("a", &[Delay(1500)]).await;
        let event = engine.publish("a").await;
        wait_until(async || receiver.get_requests().pop()).await;
        let record = engine.restart().await.get_delivery(&event).await;
        assert!(record["status"] == "delivered" && record["last_outcome"] == expected_outcome, "{record}");
    }
}
