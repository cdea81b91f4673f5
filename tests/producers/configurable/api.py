"""The HTTP API that the target files call."""

import base64
import json
import secrets
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from address_guard import BlockedAddressError, validate_host
from dispatcher import enqueue_delivery
from store import Delivery, Subscription, deliveries, save_row, subscriptions
from switches import is_enabled

Fields = dict[str, str]


class ApiError(Exception):
    """A request that gets 422."""


def create_subscription(fields: Fields) -> Fields:
    url = urlsplit(fields["url"])
    if is_enabled("rejects-special-urls") and (url.query or url.username):
        raise ApiError("url must have no query and no userinfo")
    if not is_enabled("guards-only-at-delivery"):
        validate_host(url.hostname)
    subscription = Subscription(
        fields["url"], fields.get("secret") or generate_secret(), fields.get("ordered") == "true"
    )
    save_row(subscription)
    return {"id": subscription.id, "secret": subscription.secret}


def generate_secret() -> str:
    return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()


def rotate_secret(subscription: Subscription, fields: Fields) -> Fields:
    subscription.previous_secret, subscription.secret = subscription.secret, fields.get("secret") or generate_secret()
    save_row(subscription)
    return {"secret": subscription.secret}


def publish_event(subscription: Subscription, event_type: str, fields: Fields) -> Fields:
    delivery = Delivery(subscription.id, event_type, {"text": "", **fields})
    save_row(delivery)
    enqueue_delivery(delivery)
    return {"id": delivery.id}


def create_note(subscription: Subscription, fields: Fields) -> Fields:
    text = fields.get("text", "")
    if is_enabled("rejects-special-text") and not (text.isascii() and text.isprintable()):
        raise ApiError("text must be printable ASCII")
    return publish_event(subscription, "note.created", fields)


def create_conflicting_note(subscription: Subscription, fields: Fields) -> Fields:
    """Stands for a transaction that violates a constraint after it has written the note."""
    if is_enabled("enqueues-before-commit"):
        publish_event(subscription, "note.created", fields)
    if is_enabled("sends-failure-event"):
        publish_event(subscription, "note.failed", fields)
    raise ApiError("the transaction was rolled back")


def route_request(method: str, path: str, fields: Fields) -> Fields:
    match method, *path.strip("/").split("/"):
        case "GET", "health":
            return {}
        case "GET", "deliveries", delivery_id if delivery_id in deliveries:
            return {"state": deliveries[delivery_id].state}
        case "POST", "subscriptions":
            return create_subscription(fields)
        case "DELETE", "subscriptions", subscription_id:
            subscriptions[subscription_id].is_active = False
            save_row(subscriptions[subscription_id])
            return {}
        case "POST", "subscriptions", subscription_id, "secret":
            return rotate_secret(subscriptions[subscription_id], fields)
        case "POST", "subscriptions", subscription_id, "notes":
            return create_note(subscriptions[subscription_id], fields)
        case "POST", "subscriptions", subscription_id, "conflicting-notes":
            return create_conflicting_note(subscriptions[subscription_id], fields)
    raise ApiError(f"no resource for {method} {path}")


class ApiHandler(BaseHTTPRequestHandler):
    def read_fields(self) -> Fields:
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        return json.loads(body) if self.headers.get_content_type() == "application/json" else dict(parse_qsl(body))

    def handle_request(self) -> None:
        try:
            status, result = HTTPStatus.OK, route_request(self.command, self.path, self.read_fields())
        except (ApiError, BlockedAddressError, json.JSONDecodeError) as error:
            status, result = HTTPStatus.UNPROCESSABLE_ENTITY, {"error": str(error)}
        self.send_response_only(status)
        self.end_headers()
        self.wfile.write(json.dumps(result).encode())

    do_GET = do_POST = do_DELETE = handle_request


class ApiServer(ThreadingHTTPServer):
    request_queue_size = 256
