ALTER TABLE events ADD COLUMN idempotency_key TEXT;
CREATE UNIQUE INDEX events_by_key ON events (idempotency_key) WHERE idempotency_key IS NOT NULL;

-- The row stays, as its deliveries refer to it.
ALTER TABLE subscriptions ADD COLUMN active INTEGER NOT NULL DEFAULT TRUE;

ALTER TABLE deliveries ADD COLUMN replays INTEGER NOT NULL DEFAULT 0;
CREATE INDEX deliveries_by_event ON deliveries (event_id);
CREATE INDEX deliveries_dead ON deliveries (id) WHERE status = 'dead';
