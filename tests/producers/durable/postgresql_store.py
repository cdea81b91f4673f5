"""PostgreSQL: one UPDATE claims a delivery and returns its payload. During a lease, `due_at` is the lease's end."""

import time
from collections.abc import Callable

import psycopg2
from connection_pool import ConnectionPool
from defects import has_defect
from store import (
    LEASE_SECONDS,
    POLL_INTERVAL_SECONDS,
    WORKER_EXPIRY_SECONDS,
    AttemptResult,
    Claim,
    Event,
)

SCHEMA = """
CREATE TABLE IF NOT EXISTS subscriptions (id text PRIMARY KEY, url text NOT NULL);
CREATE TABLE IF NOT EXISTS events (id text PRIMARY KEY, payload text NOT NULL);
CREATE TABLE IF NOT EXISTS workers (id text PRIMARY KEY, seen_at timestamptz NOT NULL);
CREATE TABLE IF NOT EXISTS deliveries (
    id bigserial PRIMARY KEY,
    event_id text NOT NULL REFERENCES events,
    url text NOT NULL,
    state text NOT NULL DEFAULT 'pending',
    attempt_count int NOT NULL DEFAULT 0,
    due_at timestamptz DEFAULT now(),
    lease_token text,
    last_error text
)"""

SECONDS_FROM_NOW = "now() + make_interval(secs => %s)"

CLAIM = f"""
UPDATE deliveries d SET lease_token = %s, due_at = {SECONDS_FROM_NOW} FROM events e
WHERE e.id = d.event_id AND d.id = (
    SELECT id FROM deliveries WHERE state = 'pending' AND due_at <= now()
    ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED
)
RETURNING d.id, e.id, d.url, e.payload, d.attempt_count"""


class PostgresqlStore:
    error_type = psycopg2.Error

    def __init__(self, database_url: str) -> None:
        def connect() -> psycopg2.extensions.connection:
            connection = psycopg2.connect(database_url)
            connection.autocommit = True
            return connection

        self.pool = ConnectionPool(connect)

    def create_schema(self) -> None:
        self.pool.execute_statement(SCHEMA)

    def insert_subscription(self, subscription_id: str, url: str) -> None:
        self.pool.execute_statement("INSERT INTO subscriptions VALUES (%s, %s)", (subscription_id, url))

    def insert_event(self, event: Event, acknowledge: Callable[[], None]) -> None:
        uses_transaction = not has_defect("event-before-delivery")
        with self.pool.open_cursor() as cursor:
            if uses_transaction:
                cursor.execute("BEGIN")
            cursor.execute("INSERT INTO events VALUES (%s, %s) ON CONFLICT DO NOTHING", (event.id, event.payload))
            if cursor.rowcount == 1:
                cursor.execute(
                    "INSERT INTO deliveries (event_id, url) SELECT %s, url FROM subscriptions WHERE id = %s",
                    (event.id, event.subscription_id),
                )
            if has_defect("acknowledges-before-commit"):
                acknowledge()
            if uses_transaction:
                cursor.execute("COMMIT")
        acknowledge()

    def get_state(self, event_id: str) -> str | None:
        row = self.pool.execute_statement("SELECT state FROM deliveries WHERE event_id = %s", (event_id,))
        return row[0] if row else None

    def claim_delivery(self, lease_token: str) -> Claim | None:
        # With a NULL interval, `due_at` becomes NULL, which is never due.
        lease_seconds = None if has_defect("claim-without-lease") else LEASE_SECONDS
        row = self.pool.execute_statement(CLAIM, (lease_token, lease_seconds))
        if row is None:
            self.wait_until_due()
            return None
        claim = Claim(lease_token, *row)
        if lease_seconds is None:
            self.pool.execute_statement(
                f"UPDATE deliveries SET due_at = {SECONDS_FROM_NOW} WHERE id = %s", (LEASE_SECONDS, claim.delivery_id)
            )
        return claim

    def wait_until_due(self) -> None:
        (seconds,) = self.pool.execute_statement(
            "SELECT least(extract(epoch FROM min(due_at) - now()), %s) FROM deliveries WHERE state = 'pending'",
            (POLL_INTERVAL_SECONDS,),
        )
        # A due row that the claim skipped is locked, and must not cause a busy loop.
        time.sleep(max(float(seconds), POLL_INTERVAL_SECONDS / 2))

    def record_result(self, claim: Claim, result: AttemptResult) -> None:
        statement = (
            "UPDATE deliveries SET state = %s, last_error = coalesce(%s, last_error), lease_token = NULL,"
            f" attempt_count = attempt_count + 1, due_at = {SECONDS_FROM_NOW} WHERE id = %s"
        )
        parameters = [result.state, result.error, result.retry_interval_seconds, claim.delivery_id]
        if not has_defect("unfenced-completion"):
            statement += " AND lease_token = %s"
            parameters.append(claim.lease_token)
        self.pool.execute_statement(statement, parameters)

    def record_heartbeat(self, worker_id: str) -> None:
        self.pool.execute_statement(
            "INSERT INTO workers VALUES (%s, now()) ON CONFLICT (id) DO UPDATE SET seen_at = now()", (worker_id,)
        )

    def clean_up(self) -> None:
        self.pool.execute_statement(
            f"DELETE FROM workers WHERE seen_at < {SECONDS_FROM_NOW}", (-WORKER_EXPIRY_SECONDS,)
        )
        self.pool.execute_statement(
            "UPDATE deliveries SET last_error = NULL WHERE state = 'delivered' AND last_error IS NOT NULL"
        )
