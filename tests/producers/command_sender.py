"""Sends one event, with retries. Usage: command_sender.py URL [BEHAVIOR...]"""

import contextlib
import http.client
import json
import os
import random
import sys
import time
import uuid
from urllib.parse import urlsplit

URL = urlsplit(sys.argv[1])
BEHAVIORS = set(sys.argv[2:])
JITTER = float(os.environ.get("JITTER", "0"))


def send_request(event_id: str) -> int:
    """Returns the response's status, or 0 after a transport error."""
    timeout = None if "no-timeout" in BEHAVIORS else 1
    with contextlib.closing(http.client.HTTPConnection(URL.netloc, timeout=timeout)) as connection:
        try:
            connection.request("POST", URL.path, json.dumps({"type": "ping"}), {"webhook-id": event_id})
            response = connection.getresponse()
            response.read()
        except (OSError, http.client.HTTPException):
            return 0
        return response.status


def deliver_event() -> bool:
    event_id = uuid.uuid4().hex
    intervals = [] if "no-retries" in BEHAVIORS else [0.5, 1, 2, 4]
    for interval in [*intervals, None]:
        status = send_request(event_id)
        if status // 100 == 2:
            return True
        if interval is None or status == 410 or (status in (502, 504) and "drops-gateway-errors" in BEHAVIORS):
            break
        time.sleep(interval * (random.random() if JITTER == 1 else random.uniform(1 - JITTER, 1 + JITTER)))
    return False


results = [deliver_event() for _ in range(2 if "sends-twice" in BEHAVIORS else 1)]
sys.exit(0 if all(results) or "hides-failures" in BEHAVIORS else 1)
