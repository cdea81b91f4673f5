"""The HTTP API: POST /subscriptions, POST /events with an Idempotency-Key, GET /events/ID and GET /health."""

import json
import logging
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from defects import has_defect
from store import Event, Store
from worker import start_thread

FLUSH_ATTEMPT_COUNT = 2
FLUSH_INTERVAL_SECONDS = 0.05

logger = logging.getLogger(__name__)


class ApiServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port: int, store: Store) -> None:
        super().__init__(("127.0.0.1", port), ApiHandler)
        self.store = store


class ApiHandler(BaseHTTPRequestHandler):
    server: ApiServer
    has_responded = False

    def do_GET(self) -> None:
        if self.path == "/health":
            self.send_json(200, {})
            return
        try:
            state = self.server.store.get_state(self.path.removeprefix("/events/"))
            self.send_json(200 if state else 404, {"state": state})
        except self.server.store.error_type as error:
            self.send_database_error(error)

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            if self.path == "/subscriptions":
                self.create_subscription(body["url"])
            elif self.path == "/events":
                self.create_event(body["subscription"], json.dumps(body["data"]))
            else:
                self.send_json(404, {"error": f"no route for {self.path}"})
        except self.server.store.error_type as error:
            self.send_database_error(error)

    def create_subscription(self, url: str) -> None:
        subscription_id = uuid.uuid4()
        self.server.store.insert_subscription(subscription_id.hex, url)
        self.send_json(201, {"id": subscription_id.hex})

    def create_event(self, subscription_id: str, payload: str) -> None:
        event_id = uuid.uuid5(uuid.UUID(subscription_id), self.headers["Idempotency-Key"]).hex
        event = Event(event_id, subscription_id, payload)

        def acknowledge() -> None:
            self.send_json(202, {"id": event_id})

        try:
            self.server.store.insert_event(event, acknowledge)
        except self.server.store.error_type:
            if not has_defect("buffers-in-memory"):
                raise
            start_thread(flush_event, self.server.store, event)
            acknowledge()

    def send_database_error(self, error: Exception) -> None:
        logger.warning("%s %s failed: %s", self.command, self.path, error)
        self.send_json(503, {"error": "the database is unavailable"})

    def send_json(self, status: int, value: object) -> None:
        """Only the first call for a request has an effect."""
        if self.has_responded:
            return
        self.has_responded = True
        body = json.dumps(value).encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def flush_event(store: Store, event: Event) -> None:
    for _ in range(FLUSH_ATTEMPT_COUNT):
        time.sleep(FLUSH_INTERVAL_SECONDS)
        try:
            store.insert_event(event, lambda: None)
            return
        except store.error_type as error:
            logger.warning("flush of event %s failed: %s", event.id, error)
