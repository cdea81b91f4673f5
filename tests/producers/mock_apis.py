"""Mocks of the APIs behind four presets, over one small sender. None of it is the real product.

Usage: mock_apis.py NAME. It prints its URL.
"""

import base64
import hmac
import http.client
import json
import re
import sys
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from email.message import Message
from enum import Enum
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

GAPS = [0.3, 0.6, 1.2]

Answer = tuple[int, Any] | None
# From the secret, the id, the time and the body.
Signer = Callable[[str, str, str, str], dict[str, str]]
State = Enum("State", "PENDING DELIVERED DEAD")


def new_id() -> str:
    return uuid.uuid4().hex


@dataclass
class Subscription:
    url: str
    secret: str
    topics: list[str]
    id: str = field(default_factory=new_id)


@dataclass
class Delivery:
    to: Subscription
    body: str
    sign: Signer
    id: str = field(default_factory=new_id)
    state: State = State.PENDING
    failures: int = 0

    def attempt(self) -> int:
        url = urlsplit(self.to.url)
        connection = http.client.HTTPConnection(url.netloc, timeout=3)
        try:
            signed = self.sign(self.to.secret, self.id, str(int(time.time())), self.body)
            connection.request("POST", url.path, self.body, {"Content-Type": "application/json"} | signed)
            answer = connection.getresponse()
            answer.read()
            return answer.status
        except (OSError, http.client.HTTPException):
            return 599
        finally:
            connection.close()

    def deliver(self) -> None:
        for gap in [0, *GAPS]:
            time.sleep(gap)
            if (status := self.attempt()) < 500 and status not in (408, 429):
                break
            self.failures += 1
        self.state = State.DELIVERED if status < 300 else State.DEAD

    def start(self) -> str:
        self.state = State.PENDING
        deliveries[self.id] = self
        threading.Thread(target=self.deliver, daemon=True).start()
        return self.id


subscriptions: dict[str, Subscription] = {}
deliveries: dict[str, Delivery] = {}
idempotency_keys: dict[tuple[str, str], Delivery] = {}


def subscribe(url: str, secret: str, *topics: str) -> str:
    subscription = Subscription(url, secret, list(topics))
    subscriptions[subscription.id] = subscription
    return subscription.id


def publish(topic: str, payload: Any, sign: Signer) -> list[str]:
    return [Delivery(to, json.dumps(payload), sign).start() for to in list(subscriptions.values()) if topic in to.topics]


def hex_hmac(secret: str, text: str) -> str:
    return hmac.new(secret.encode(), text.encode(), "sha256").hexdigest()


def apicurio(
    call: str,
    body: Any,
    _: Message,
    webhooks: str = "admin/webhooks",
    fields: tuple[str, ...] = ("endpointUrl", "secret", "eventTypes", "subscriptionId"),
) -> Answer:
    def sign(secret: str, _id: str, _now: str, body: str) -> dict[str, str]:
        return {"Content-Type": "application/cloudevents+json", "X-Registry-Signature": "sha256=" + hex_hmac(secret, body)}

    url, secret, types, id = fields
    if call == f"POST /apis/registry/v3/{webhooks}":
        return 201, {id: subscribe(body[url], body[secret], *body[types])}
    if call == "POST /apis/registry/v3/groups/default/artifacts" and body["firstVersion"]["content"]["content"]:
        kind, data = "io.apicurio.registry.artifact.created", {"artifactId": body["artifactId"]}
        publish(kind, {"specversion": "1.0", "id": new_id(), "source": "/apicurio-registry", "type": kind, "data": data}, sign)
        return 200, {"artifact": data}
    if found := re.fullmatch(f"GET /apis/registry/v3/{webhooks}/(.+)/deliveries", call):
        own = [one for one in list(deliveries.values()) if one.to.id == found[1]]
        return 200, [{"payload": one.body, "status": "FAILED" if one.state is State.DEAD else one.state.name} for one in own]
    return None


def apicurio_renamed(call: str, body: Any, headers: Message) -> Answer:
    return apicurio(call, body, headers, webhooks="webhooks", fields=("url", "key", "events", "id"))


def webhook_relay(call: str, body: Any, headers: Message) -> Answer:
    def sign(secret: str, id: str, now: str, body: str) -> dict[str, str]:
        return {"X-Webhook-Id": id, "X-Webhook-Timestamp": now, "X-Webhook-Signature": "v1=" + hex_hmac(secret, f"{now}.{body}")}

    if call == "POST /v1/endpoints":
        if not 32 <= len(body["signingSecret"]) <= 256:
            return 400, {}
        return 201, {"endpoint": {"id": subscribe(body["url"], body["signingSecret"])}}
    if (found := re.fullmatch(r"POST /v1/endpoints/(\w+)/events", call)) and headers["Idempotency-Key"]:
        new = Delivery(subscriptions[found[1]], json.dumps(body), sign)
        first = idempotency_keys.setdefault((found[1], headers["Idempotency-Key"]), new)
        return (202, {"deliveryId": new.start()}) if first is new else (200, {"deliveryId": first.id})
    if found := re.fullmatch(r"GET /v1/deliveries/(\w+)", call):
        names = {State.PENDING: "RETRYING", State.DELIVERED: "DELIVERED", State.DEAD: "DEAD_LETTERED"}
        return 200, {"status": names[deliveries[found[1]].state]}
    if found := re.fullmatch(r"POST /v1/deliveries/(\w+)/replay", call):
        delivery = deliveries[found[1]]
        return (202, {"id": delivery.start()}) if delivery.state is State.DEAD else (409, {})
    return None


def fanout(call: str, body: Any, _: Message) -> Answer:
    if call == "POST /subscriptions" and body["rate_limit_per_min"] > 0:
        return 201, {"id": subscribe(body["endpoint_url"], body["secret"], body["event_type"])}
    if call == "POST /events" and body["idempotency_key"]:
        publish(body["event_type"], body["payload"], lambda secret, _id, _now, body: {"X-Webhook-Signature": hex_hmac(secret, body)})
        return 202, {}
    return None


def svix(call: str, body: Any, headers: Message) -> Answer:
    def sign(secret: str, id: str, now: str, body: str) -> dict[str, str]:
        digest = hmac.digest(base64.b64decode(secret.removeprefix("whsec_")), f"{id}.{now}.{body}".encode(), "sha256")
        return {"svix-id": id, "svix-timestamp": now, "svix-signature": "v1," + base64.b64encode(digest).decode()}

    if headers["Authorization"] != "Bearer mock-jwt":
        return 401, {"code": "authentication_failed"}
    if call == "POST /api/v1/app" and body["name"]:
        return 201, {"id": f"app_{new_id()}"}
    if found := re.fullmatch(r"POST /api/v1/app/(\w+)/endpoint", call):
        return 201, {"id": subscribe(body["url"], body["secret"], found[1])}
    if (found := re.fullmatch(r"POST /api/v1/app/(\w+)/msg", call)) and body["eventType"]:
        [id] = publish(found[1], body["payload"], sign)
        return 202, {"id": id}
    if found := re.fullmatch(r"GET /api/v1/app/\w+/msg/(\w+)/endpoint", call):
        # Svix gives the latest attempt's status: 0 for a success and 2 for a failure, whether or not a retry is due.
        delivery = deliveries[found[1]]
        state, id = delivery.state, delivery.to.id
        next_attempt = "2030-01-01T00:00:00Z" if state is State.PENDING else None
        latest = {"id": id, "version": 1, "uid": None, "status": 0 if state is State.DELIVERED else 2, "nextAttempt": next_attempt}
        return 200, {"data": [] if state is State.PENDING and not delivery.failures else [latest]}
    if found := re.fullmatch(r"POST /api/v1/app/\w+/msg/(\w+)/endpoint/(\w+)/resend", call):
        delivery = deliveries[found[1]]
        return (202, {"id": delivery.start()}) if delivery.to.id == found[2] else None
    if found := re.fullmatch(r"POST /api/v1/app/\w+/endpoint/(\w+)/secret/rotate", call):
        subscriptions[found[1]].secret = body["key"]
        return 204, None
    if re.fullmatch(r"DELETE /api/v1/app/\w+", call):
        return 204, None
    return None


class Api(BaseHTTPRequestHandler):
    def serve(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        try:
            status, answer = globals()[sys.argv[1]](f"{self.command} {self.path}", body, self.headers) or (404, {})
        except KeyError as missing:
            status, answer = 400, {"missing": str(missing)}
        self.send_response(status)
        self.end_headers()
        if answer is not None:
            self.wfile.write(json.dumps(answer).encode())

    do_GET = do_POST = do_DELETE = serve

    def log_message(self, *_: Any) -> None:
        pass


ThreadingHTTPServer.request_queue_size = 128
server = ThreadingHTTPServer(("127.0.0.1", 0), Api)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
