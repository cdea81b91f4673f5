"""One attempt at a delivery: its URL, its headers and its redirect."""

import base64
import secrets
from urllib.parse import SplitResult, parse_qsl, unquote, urlencode, urljoin, urlsplit

from address_guard import validate_host
from payload import build_body
from signing import build_signature_headers
from store import Delivery, Subscription
from switches import is_enabled
from transport import send_request

API_KEY = secrets.token_hex(16)


def build_query(query: str, delivery: Delivery, subscription: Subscription) -> str:
    parameters = parse_qsl(query, keep_blank_values=True)
    if is_enabled("drops-query"):
        return ""
    if is_enabled("drops-second-parameter"):
        return query.partition("&")[0]
    if is_enabled("html-escapes-query"):
        return query.replace("&", "&amp;")
    if is_enabled("reorders-query"):
        return urlencode(parameters[::-1])
    if is_enabled("reencodes-query"):
        return "&".join(f"{name}={''.join(f'%{byte:02x}' for byte in value.encode())}" for name, value in parameters)
    if is_enabled("adds-parameter"):
        return urlencode([("type", delivery.event_type), *parameters])
    if is_enabled("secret-in-query"):
        return urlencode([*parameters, ("verify", subscription.secret)])
    return query


def build_url(delivery: Delivery, subscription: Subscription) -> SplitResult:
    url = urlsplit(subscription.url)
    path = f"{url.path}/{delivery.event_type}" if is_enabled("appends-path") else url.path
    return url._replace(path=path, query=build_query(url.query, delivery, subscription))


def encode_basic_credentials(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def build_credential_headers(url: SplitResult, subscription: Subscription) -> dict[str, str]:
    headers = {"x-api-key": API_KEY}
    if url.username and not is_enabled("ignores-userinfo"):
        headers["authorization"] = encode_basic_credentials(unquote(url.username), unquote(url.password or ""))
    elif is_enabled("secret-as-password"):
        headers["authorization"] = encode_basic_credentials("webhook", subscription.secret)
    return headers


def get_credential_scope(url: SplitResult) -> tuple[str | None, int | None]:
    return url.hostname, None if is_enabled("scopes-credentials-by-host") else url.port


def attempt_delivery(delivery: Delivery, subscription: Subscription) -> int:
    """Returns the response's status code."""
    url = build_url(delivery, subscription)
    media_type, body = build_body(delivery, subscription)
    credentials = build_credential_headers(url, subscription)
    headers = build_signature_headers(subscription, delivery.id, body) | {
        "content-type": media_type,
        "traceparent": f"00-{delivery.id}-{secrets.token_hex(8)}-01",
        "user-agent": "configurable-sender",
        "x-event-type": delivery.event_type,
    }
    validate_host(url.hostname)
    response = send_request(url, headers | credentials, body)
    location = response.headers["location"]
    if not (300 <= response.status < 400 and location and is_enabled("follows-redirects")):
        return response.status

    redirect_url = urlsplit(urljoin(url.geturl(), location))
    if not is_enabled("guard-skips-redirects"):
        validate_host(redirect_url.hostname)
    if get_credential_scope(redirect_url) != get_credential_scope(url):
        if not is_enabled("forwards-api-key"):
            credentials.pop("x-api-key")
        if not is_enabled("forwards-authorization"):
            credentials.pop("authorization", None)
    return send_request(redirect_url, headers | credentials, body).status
