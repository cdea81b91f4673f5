ALTER TABLE subscriptions ADD COLUMN previous_secret TEXT;
ALTER TABLE subscriptions ADD COLUMN previous_secret_expires_at INTEGER;

ALTER TABLE subscriptions ADD COLUMN ordered INTEGER NOT NULL DEFAULT FALSE;
-- A copy of the subscription's flag, so that unordered deliveries enter neither index.
ALTER TABLE deliveries ADD COLUMN ordered INTEGER NOT NULL DEFAULT FALSE;

CREATE INDEX deliveries_head ON deliveries (subscription_id) WHERE ordered AND next_attempt_at IS NOT NULL;
-- Each index ends with the rowid.
CREATE INDEX deliveries_blocked ON deliveries (subscription_id) WHERE ordered AND status = 'pending' AND next_attempt_at IS NULL;
