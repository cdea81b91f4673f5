"""The background threads of one replica: delivery, the heartbeat and the clean-up."""

import logging
import os
import time
import uuid
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from threading import Thread
from urllib.parse import urlsplit

from defects import has_defect
from store import POLL_INTERVAL_SECONDS, AttemptResult, Claim, Store

RETRY_INTERVALS_SECONDS = (0.3, 0.4, 0.5, 0.6, 0.6, 0.6)
REQUEST_TIMEOUT_SECONDS = 1.0
HEARTBEAT_INTERVAL_SECONDS = 0.2
CLEANUP_INTERVAL_SECONDS = 0.7

logger = logging.getLogger(__name__)


def start_thread(function: Callable[..., None], *arguments: object) -> None:
    Thread(target=function, args=arguments, daemon=True).start()


def start_worker(store: Store) -> None:
    worker_id = uuid.uuid4().hex
    start_thread(claim_deliveries, store)
    start_thread(run_periodically, store, lambda: store.record_heartbeat(worker_id), HEARTBEAT_INTERVAL_SECONDS)
    start_thread(run_periodically, store, store.clean_up, CLEANUP_INTERVAL_SECONDS)


def run_periodically(store: Store, task: Callable[[], None], interval_seconds: float) -> None:
    while True:
        try:
            task()
        except store.error_type as error:
            logger.warning("periodic task failed: %s", error)
        time.sleep(interval_seconds)


def claim_deliveries(store: Store) -> None:
    while True:
        try:
            if claim := store.claim_delivery(uuid.uuid4().hex):
                start_thread(run_attempt, store, claim)
        except store.error_type as error:
            if has_defect("worker-dies-on-disconnect"):
                raise
            logger.warning("claim failed: %s", error)
            if has_defect("exits-on-disconnect"):
                os._exit(1)
            time.sleep(POLL_INTERVAL_SECONDS)


def run_attempt(store: Store, claim: Claim) -> None:
    request_error = send_request(claim)
    if request_error is None:
        result = AttemptResult("delivered")
    elif claim.attempt_count < len(RETRY_INTERVALS_SECONDS):
        result = AttemptResult("pending", request_error, RETRY_INTERVALS_SECONDS[claim.attempt_count])
    else:
        result = AttemptResult("dead", request_error)
    try:
        store.record_result(claim, result)
    except store.error_type as error:
        logger.warning("result of event %s not recorded, so its lease will expire: %s", claim.event_id, error)


def send_request(claim: Claim) -> str | None:
    """Returns the error, or None for a 2xx response."""
    url = urlsplit(claim.url)
    headers = {"Content-Type": "application/json", "Webhook-Id": claim.event_id}
    try:
        with closing(HTTPConnection(url.netloc, timeout=REQUEST_TIMEOUT_SECONDS)) as connection:
            connection.request("POST", url._replace(scheme="", netloc="").geturl(), claim.payload.encode(), headers)
            status = connection.getresponse().status
    except (OSError, HTTPException) as error:
        return repr(error)
    return None if 200 <= status < 300 else f"status {status}"
