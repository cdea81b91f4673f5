"""MySQL and MariaDB: a transaction claims an id, and a later SELECT loads the payload.

During a lease, `due_at` is the lease's end.
"""

import logging
import time
from collections.abc import Callable
from urllib.parse import unquote, urlsplit

import pymysql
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

TABLES = (
    "subscriptions (id VARCHAR(64) PRIMARY KEY, url TEXT NOT NULL)",
    "events (id VARCHAR(64) PRIMARY KEY, payload MEDIUMTEXT NOT NULL)",
    "workers (id VARCHAR(64) PRIMARY KEY, seen_at DATETIME(6) NOT NULL)",
    """deliveries (
        id BIGINT AUTO_INCREMENT PRIMARY KEY,
        event_id VARCHAR(64) NOT NULL UNIQUE,
        url TEXT NOT NULL,
        state VARCHAR(16) NOT NULL DEFAULT 'pending',
        attempt_count INT NOT NULL DEFAULT 0,
        due_at DATETIME(6) NOT NULL DEFAULT NOW(6),
        lease_token VARCHAR(64),
        last_error TEXT
    )""",
)

SECONDS_FROM_NOW = "NOW(6) + INTERVAL %s * 1000000 MICROSECOND"
DUE_DELIVERIES = "deliveries WHERE state = 'pending' AND due_at <= NOW(6)"


class MysqlStore:
    error_type = pymysql.Error

    def __init__(self, database_url: str) -> None:
        url = urlsplit(database_url)
        self.pool = ConnectionPool(
            lambda: pymysql.connect(
                host=url.hostname,
                port=url.port,
                user=unquote(url.username or ""),
                password=unquote(url.password or ""),
                database=url.path.removeprefix("/"),
                autocommit=True,
                # Under REPEATABLE READ, a claim would also lock the rows that it scans and rejects.
                init_command="SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
            )
        )

    def create_schema(self) -> None:
        for table in TABLES:
            self.pool.execute_statement(f"CREATE TABLE IF NOT EXISTS {table}")

    def insert_subscription(self, subscription_id: str, url: str) -> None:
        self.pool.execute_statement("INSERT INTO subscriptions VALUES (%s, %s)", (subscription_id, url))

    def insert_event(self, event: Event, acknowledge: Callable[[], None]) -> None:
        with self.pool.open_cursor() as cursor:
            cursor.connection.ping(reconnect=True)
            cursor.connection.begin()
            cursor.execute("INSERT IGNORE INTO events VALUES (%s, %s)", (event.id, event.payload))
            if cursor.rowcount == 1:
                cursor.execute(
                    "INSERT INTO deliveries (event_id, url) SELECT %s, url FROM subscriptions WHERE id = %s",
                    (event.id, event.subscription_id),
                )
            try:
                cursor.connection.commit()
            except pymysql.Error as error:
                if not has_defect("swallows-commit-error"):
                    raise
                logging.getLogger(__name__).warning("COMMIT failed for event %s: %s", event.id, error)
        acknowledge()

    def get_state(self, event_id: str) -> str | None:
        row = self.pool.execute_statement("SELECT state FROM deliveries WHERE event_id = %s", (event_id,))
        return row[0] if row else None

    def claim_delivery(self, lease_token: str) -> Claim | None:
        (due_count,) = self.pool.execute_statement(f"SELECT COUNT(*) FROM {DUE_DELIVERIES}")
        delivery_id = self.lease_next_id(lease_token) if due_count else None
        if delivery_id is None:
            time.sleep(POLL_INTERVAL_SECONDS)
            return None
        row = self.pool.execute_statement(
            "SELECT e.id, d.url, e.payload, d.attempt_count FROM deliveries d JOIN events e ON e.id = d.event_id"
            " WHERE d.id = %s",
            (delivery_id,),
        )
        return Claim(lease_token, delivery_id, *row) if row else None

    def lease_next_id(self, lease_token: str) -> int | None:
        uses_transaction = not has_defect("lock-without-transaction")
        with self.pool.open_cursor() as cursor:
            if uses_transaction:
                cursor.connection.begin()
            cursor.execute(f"SELECT id FROM {DUE_DELIVERIES} ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED")
            row = cursor.fetchone()
            if row:
                cursor.execute(
                    f"UPDATE deliveries SET lease_token = %s, due_at = {SECONDS_FROM_NOW} WHERE id = %s",
                    (lease_token, LEASE_SECONDS, row[0]),
                )
            if uses_transaction:
                cursor.connection.commit()
        return row[0] if row else None

    def record_result(self, claim: Claim, result: AttemptResult) -> None:
        if result.state == "pending" and has_defect("deletes-then-reinserts"):
            self.reinsert_delivery(claim, result)
            return
        self.pool.execute_statement(
            "UPDATE deliveries SET state = %s, last_error = COALESCE(%s, last_error), lease_token = NULL,"
            f" attempt_count = attempt_count + 1, due_at = {SECONDS_FROM_NOW} WHERE id = %s AND lease_token = %s",
            (result.state, result.error, result.retry_interval_seconds, claim.delivery_id, claim.lease_token),
        )

    def reinsert_delivery(self, claim: Claim, result: AttemptResult) -> None:
        with self.pool.open_cursor() as cursor:
            cursor.execute(
                "DELETE FROM deliveries WHERE id = %s AND lease_token = %s", (claim.delivery_id, claim.lease_token)
            )
            if cursor.rowcount == 1:
                cursor.execute(
                    "INSERT INTO deliveries (event_id, url, attempt_count, last_error, due_at)"
                    f" VALUES (%s, %s, %s, %s, {SECONDS_FROM_NOW})",
                    (claim.event_id, claim.url, claim.attempt_count + 1, result.error, result.retry_interval_seconds),
                )

    def record_heartbeat(self, worker_id: str) -> None:
        self.pool.execute_statement(
            "INSERT INTO workers VALUES (%s, NOW(6)) ON DUPLICATE KEY UPDATE seen_at = NOW(6)", (worker_id,)
        )

    def clean_up(self) -> None:
        self.pool.execute_statement(
            f"DELETE FROM workers WHERE seen_at < {SECONDS_FROM_NOW}", (-WORKER_EXPIRY_SECONDS,)
        )
        self.pool.execute_statement(
            "UPDATE deliveries SET last_error = NULL WHERE state = 'delivered' AND last_error IS NOT NULL"
        )
