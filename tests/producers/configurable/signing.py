"""Signs a body as Standard Webhooks specifies."""

import base64
import hashlib
import hmac
import math
import time

from store import Subscription
from switches import is_enabled

CACHE_LIFETIME_SECONDS = 1.5

# The secret and its expiry time, by subscription id.
secret_cache: dict[str, tuple[str, float]] = {}


def get_secret(subscription: Subscription) -> str:
    if not is_enabled("caches-secret", "caches-secret-forever"):
        return subscription.secret
    now = time.monotonic()
    if subscription.id not in secret_cache or secret_cache[subscription.id][1] <= now:
        lifetime = CACHE_LIFETIME_SECONDS if is_enabled("caches-secret") else math.inf
        secret_cache[subscription.id] = (subscription.secret, now + lifetime)
    return secret_cache[subscription.id][0]


def compute_signature(secret: str, content: bytes) -> str:
    key = base64.b64decode(secret.removeprefix("whsec_"))
    return "v1," + base64.b64encode(hmac.digest(key, content, "sha256")).decode()


def build_signature_headers(subscription: Subscription, event_id: str, body: bytes) -> dict[str, str]:
    secret = get_secret(subscription)
    if is_enabled("secret-replaces-signature"):
        return {"x-event-id": event_id, "x-webhook-token": secret}

    timestamp = str(int(time.time()))
    secrets = [secret]
    if subscription.previous_secret and is_enabled("signs-with-both-secrets"):
        secrets.insert(0, subscription.previous_secret)
    signatures = (compute_signature(secret, f"{event_id}.{timestamp}.".encode() + body) for secret in secrets)
    headers = {"webhook-id": event_id, "webhook-timestamp": timestamp, "webhook-signature": " ".join(signatures)}
    if is_enabled("secret-in-header"):
        headers["x-webhook-token"] = secret
    if is_enabled("sends-key-id"):
        headers["x-key-id"] = hashlib.sha256(secret.encode()).hexdigest()
    return headers
