"""One attempt at a delivery: build the request, sign it, send it and read the answer."""

import base64
import contextlib
import hmac
import http.client
import json
import socket
import threading
import time
import uuid
from dataclasses import dataclass
from urllib.parse import unquote, urljoin, urlsplit

from bugs import bug

TIMEOUT = 2.0
MOST_READ = 512 * 1024

kept_alive: dict[str, http.client.HTTPConnection] = {}


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes


class Unhandled(Exception):
    """An error that the sender's author did not expect, which ends the job."""


class FinalResponse(http.client.HTTPResponse):
    """http.client skips only 100, so every interim status is passed off as that."""

    def _read_status(self) -> tuple[str, int, str]:
        version, status, reason = super()._read_status()
        return version, 100 if status < 200 else status, reason


def text_to_sign(payload: dict) -> str:
    if bug("signs-repr"):
        return str(payload)
    separators = (",", ":") if bug("signs-compact") else None
    return json.dumps(payload, separators=separators, sort_keys=bug("signs-sorted"), ensure_ascii=bug("signs-escaped"))


def signature_headers(delivery: dict, payload: dict) -> dict[str, str]:
    """Standard Webhooks."""
    if bug("unsigned-retries") and delivery["attempts"]:
        return {}
    secret = delivery["secret"]
    key = secret.encode() if bug("undecoded-key") else base64.b64decode(secret.removeprefix("whsec_"))
    now = int(delivery["created"] if bug("frozen-timestamp") else time.time())
    if bug("no-id"):
        digest = hmac.digest(secret.encode(), f"{now}.{text_to_sign(payload)}".encode(), "sha256")
        return {"x-signature": f"t={now},v1={digest.hex()}"}
    event = uuid.uuid4().hex if bug("new-id") else delivery["event"]
    digest = hmac.digest(key, f"{event}.{now}.{text_to_sign(payload)}".encode(), "sha256")
    signature = f"v1,{base64.b64encode(digest).decode()}"
    return {"webhook-id": event, "webhook-timestamp": str(now), "webhook-signature": signature}


def attempt(delivery: dict) -> Answer:
    created = time.gmtime(time.time() if bug("no-id") else delivery["created"])
    payload = {"type": "note.created", "created_at": time.strftime("%FT%TZ", created), "data": delivery["data"]}
    text = json.dumps(payload, ensure_ascii=False)
    length = len(text if bug("length-in-characters") else text.encode())
    headers = {"content-type": "application/json", "content-length": str(length)} | signature_headers(delivery, payload)
    body = b"" if bug("drained-body") and delivery["attempts"] else text.encode()

    answer = exchange("POST", delivery["url"], headers, body)
    if "location" in answer.headers:
        elsewhere = urljoin(delivery["url"], answer.headers["location"])
        if answer.status in (301, 302, 303) and bug("redirect-as-get"):
            return exchange("GET", elsewhere, {}, None)
        if 300 <= answer.status < 400 and not bug("redirect-is-success"):
            return exchange("POST", elsewhere, headers, body)
    return answer


def exchange(method: str, url: str, headers: dict[str, str], body: bytes | None) -> Answer:
    parts = urlsplit(url)
    if parts.username and not bug("ignores-userinfo"):
        credentials = unquote(f"{parts.username}:{parts.password or ''}").encode()
        headers = headers | {"authorization": f"Basic {base64.b64encode(credentials).decode()}"}

    reused = kept_alive.pop(url, None)
    connection = reused or connect(parts.hostname, parts.port)
    deadline = Deadline(connection.sock)
    try:
        connection.request(method, parts._replace(scheme="", netloc="").geturl(), body, headers)
        response = connection.getresponse()
        if bug("deadline-ends-at-head"):
            deadline.cancel()
        answer = Answer(response.status, response.headers, read_body(response))
    except Exception as error:
        connection.close()
        closed = isinstance(error, http.client.RemoteDisconnected) and not deadline.passed
        if closed and (bug("close-is-final") or bug("stale-connection") and reused):
            raise Unhandled from error
        raise
    finally:
        deadline.cancel()

    # A close is all that ends some bodies, so the deadline's own close can look like success.
    if deadline.passed:
        connection.close()
        raise TimeoutError
    if response.isclosed() and not response.will_close:
        kept_alive[url] = connection
    else:
        response.close()
        connection.close()
    return answer


def connect(host: str, port: int) -> http.client.HTTPConnection:
    connection = http.client.HTTPConnection(host, port, timeout=TIMEOUT)
    connection.response_class = FinalResponse
    connection.connect()
    connection.sock.settimeout(TIMEOUT if bug("deadline-per-read") else None)
    return connection


def read_body(response: http.client.HTTPResponse) -> bytes:
    if bug("reads-everything"):
        return response.read()
    body = response.read(MOST_READ)
    if response.length and len(body) < MOST_READ:
        raise http.client.IncompleteRead(body)
    return body


class Deadline(threading.Timer):
    """Closes the socket once the timeout has passed."""

    def __init__(self, sock: socket.socket) -> None:
        super().__init__(TIMEOUT, self.expire, [sock])
        self.passed = False
        if not bug("no-deadline", "deadline-per-read"):
            self.start()

    def expire(self, sock: socket.socket) -> None:
        self.passed = True
        with contextlib.suppress(OSError):
            sock.shutdown(socket.SHUT_RDWR)
