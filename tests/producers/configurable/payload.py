"""Serialises a delivery's body."""

import html
import json
import unicodedata
from dataclasses import asdict
from urllib.parse import urlencode

from store import Delivery, Subscription
from switches import is_enabled

MAX_TEXT_LENGTH = 12
PLACEHOLDER = "TEXT_PLACEHOLDER"


def transform_text(text: str) -> str:
    if is_enabled("ascii-only"):
        return text.encode("ascii", "replace").decode()
    if is_enabled("double-utf8"):
        return text.encode().decode("latin-1")
    if is_enabled("three-byte-utf8"):
        return "".join("?" if ord(character) > 0xFFFF else character for character in text)
    if is_enabled("escapes-html"):
        return html.escape(text)
    if is_enabled("normalises-text"):
        return unicodedata.normalize("NFKD", text)
    if is_enabled("truncates-text") and len(text) > MAX_TEXT_LENGTH:
        return text[:MAX_TEXT_LENGTH] + "…"
    return text


def serialise_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=is_enabled("escapes-non-ascii"))


def build_body(delivery: Delivery, subscription: Subscription) -> tuple[str, bytes]:
    """Returns the media type and the body."""
    text = transform_text(delivery.data["text"])
    data = delivery.data | {"text": text}
    envelope: dict[str, object] = {"type": delivery.event_type}
    if is_enabled("secret-in-body"):
        envelope["subscription"] = asdict(subscription)

    if is_enabled("form-body"):
        return "application/x-www-form-urlencoded", urlencode(envelope | data).encode()
    if is_enabled("ndjson-body"):
        return "application/x-ndjson", f"{serialise_json(envelope)}\n{serialise_json(data)}\n".encode()
    if is_enabled("unescaped-json", "escapes-only-quotes"):
        template = serialise_json(envelope | {"data": data | {"text": PLACEHOLDER}})
        document = template.replace(PLACEHOLDER, text if is_enabled("unescaped-json") else text.replace('"', '\\"'))
    else:
        document = serialise_json(envelope | {"data": serialise_json(data) if is_enabled("nests-json") else data})
    media_type = "application/x-www-form-urlencoded" if is_enabled("form-media-type") else "application/json"
    return media_type, document.encode("latin-1" if is_enabled("latin1-body") else "utf-8", "replace")
