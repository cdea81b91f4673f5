ALTER TABLE subscriptions ADD COLUMN previous_secret TEXT;
ALTER TABLE subscriptions ADD COLUMN previous_secret_expires_at BIGINT;

ALTER TABLE subscriptions ADD COLUMN ordered BOOLEAN NOT NULL DEFAULT FALSE;
-- A copy of the subscription's flag, so that unordered deliveries enter neither index.
ALTER TABLE deliveries ADD COLUMN ordered BOOLEAN NOT NULL DEFAULT FALSE;

CREATE INDEX deliveries_head ON deliveries (subscription_id) WHERE ordered AND next_attempt_at IS NOT NULL;
CREATE INDEX deliveries_blocked ON deliveries (subscription_id, rowid) WHERE ordered AND status = 'pending' AND next_attempt_at IS NULL;
