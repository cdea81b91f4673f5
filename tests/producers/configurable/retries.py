"""Decides what follows an attempt."""

import os
import signal
import time
import traceback
from collections import Counter
from http.client import HTTPException, IncompleteRead

from address_guard import BlockedAddressError
from attempt import attempt_delivery
from store import DATA_DIRECTORY, Delivery, State, Subscription, save_row
from switches import is_enabled
from transport import StaleConnectionError

RETRY_INTERVALS_SECONDS = (0.4, 0.8, 1.6, 2.0, 2.0)
MAX_CONSECUTIVE_FAILURES = 8
BREAKER_PAUSE_SECONDS = 8.0
FATAL_ERRORS = {
    "exits-on-reset": ConnectionResetError,
    "exits-on-refused": ConnectionRefusedError,
    "exits-on-timeout": TimeoutError,
    "exits-on-truncation": IncompleteRead,
}

# Both are by subscription id.
consecutive_failure_counts: Counter[str] = Counter()
breaker_close_times: dict[str, float] = {}


def classify_status(status: int) -> State:
    if 200 <= status < 300:
        return "delivered"
    if status == 408:
        return "dead" if is_enabled("drops-408") else "pending"
    if status == 410 or 400 <= status < 500 and status != 429 and not is_enabled("retries-every-4xx"):
        return "dead"
    return "pending"


def exit_if_fatal(error: Exception) -> None:
    if any(is_enabled(switch) and type(error) is error_type for switch, error_type in FATAL_ERRORS.items()):
        traceback.print_exception(error)
        os._exit(1)
    killed_path = DATA_DIRECTORY / "killed"
    if is_enabled("killed-once") and not killed_path.exists():
        killed_path.touch()
        os.kill(os.getpid(), signal.SIGKILL)


def run_attempt(delivery: Delivery, subscription: Subscription) -> State:
    try:
        return classify_status(attempt_delivery(delivery, subscription))
    except (BlockedAddressError, StaleConnectionError):
        return "dead"
    except (OSError, HTTPException) as error:
        exit_if_fatal(error)
        return "pending"


def record_result(subscription: Subscription, state: State) -> None:
    if state == "delivered":
        consecutive_failure_counts[subscription.id] = 0
        return
    consecutive_failure_counts[subscription.id] += 1
    if consecutive_failure_counts[subscription.id] < MAX_CONSECUTIVE_FAILURES:
        return
    if is_enabled("circuit-breaker"):
        breaker_close_times[subscription.id] = time.monotonic() + BREAKER_PAUSE_SECONDS
    if is_enabled("disables-subscription"):
        subscription.is_active = False
        save_row(subscription)


def process_delivery(delivery: Delivery, subscription: Subscription) -> float | None:
    """Makes one attempt and saves its result. Returns the retry interval, or None if `delivery` has ended."""
    time.sleep(max(0, breaker_close_times.get(subscription.id, 0) - time.monotonic()))
    state = run_attempt(delivery, subscription) if subscription.is_active else "dead"
    record_result(subscription, state)
    delivery.attempt_count += 1
    is_budget_shared = is_enabled("shared-retry-budget")
    failure_count = consecutive_failure_counts[subscription.id] if is_budget_shared else delivery.attempt_count
    delivery.state = "dead" if state == "pending" and failure_count > len(RETRY_INTERVALS_SECONDS) else state
    save_row(delivery)
    return RETRY_INTERVALS_SECONDS[failure_count - 1] if delivery.state == "pending" else None
