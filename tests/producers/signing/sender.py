"""Sends one event in up to three attempts. Usage: sender.py VARIANT RETRY_INTERVAL_SECONDS URL"""

import base64
import hmac
import json
import os
import sys
import time
import urllib.error
import urllib.request

variant, retry_interval, url = sys.argv[1:]
secret = os.environ["SIGNING_SECRET"]
created_at = time.time()


def sign_standard(attempt_index: int) -> tuple[bytes, dict[str, str]]:
    now = time.time()
    times = {"milliseconds": now * 1000, "local-time": now + 2 * 3600, "first-time": created_at}
    timestamp = str(int(times.get(variant, now)))
    key = base64.b64decode(secret.removeprefix("whsec_"))
    if variant == "retry-wrong-key" and attempt_index > 0:
        key = b"other"
    signature = base64.b64encode(hmac.digest(key, f"e1.{timestamp}.{{}}".encode(), "sha256")).decode()
    header = f"v1,b2xk{',' if variant == 'commas' else ' '}v1,{signature}"
    return b"{}", {"webhook-id": "e1", "webhook-timestamp": timestamp, "webhook-signature": header}


def sign_body_time() -> tuple[bytes, dict[str, str]]:
    sent_at = time.time() if variant == "body-attempt-time" else created_at
    body = json.dumps({"sentAt": int(sent_at * 1000)}).encode()
    return body, {"x-signature": hmac.digest(secret.encode(), body, "sha256").hex()}


opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
for attempt_index in range(3):
    if attempt_index > 0:
        time.sleep(float(retry_interval))
    body, headers = sign_body_time() if variant.startswith("body-") else sign_standard(attempt_index)
    try:
        opener.open(urllib.request.Request(url, body, headers), timeout=20).read()
        sys.exit(0)
    except urllib.error.URLError:
        continue
sys.exit(1)
