"""A correct webhook producer whose deliveries get in each other's way, as its flags say."""

import argparse
import base64
import contextlib
import hmac
import http.client
import itertools
import json
import queue
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

GAPS = [0.2, 0.6, 1.8]
TIMEOUT = 2.0
# Fixed, so that no test depends on luck.
JITTER = itertools.cycle([0.7, 1.3, 1.0, 0.8, 1.2, 0.75, 1.25])

flags = argparse.ArgumentParser()
flags.add_argument("--port", type=int)
flags.add_argument("--secret")
flags.add_argument("--url", action="append", default=[])
flags.add_argument("--workers", type=int, default=100, help="each keeps its event until the last attempt")
flags.add_argument("--connections", type=int, default=100, help="each is taken for one attempt")
flags.add_argument("--retriers", type=int, default=100, help="each takes an event over at its first failure")
flags.add_argument("--batch", action="store_true", help="a worker takes all events that are waiting")
flags.add_argument("--echo", action="store_true", help="a second message follows each event")
flags.add_argument("--breaker", type=int, default=0, help="so many failures in a row pause the endpoint")
flags.add_argument("--disable", action="store_true", help="a 410 disables the endpoint")
flags.add_argument("--cache", type=float, default=0, help="seconds for which the list of subscriptions is cached")
flags.add_argument("--base64", action="store_true", help="the event's data is encoded")
flags.add_argument("--bug", choices=["drops-429", "ignores-retry-after"])
args = flags.parse_args()

waiting = queue.Queue()
connections = threading.Semaphore(args.connections)
retriers = threading.Semaphore(args.retriers)
failures_in_a_row, paused_until = 0, 0.0
cached, cached_until = [], 0.0


def attempt(url: str, id: str, body: str) -> tuple[int, int]:
    global failures_in_a_row, paused_until
    time.sleep(max(0, paused_until - time.time()))
    with connections:
        now, parts = str(int(time.time())), urlsplit(url)
        digest = hmac.digest(base64.b64decode(args.secret[6:]), f"{id}.{now}.{body}".encode(), "sha256")
        headers = {
            "content-type": "application/cloudevents+json",
            "webhook-id": id,
            "webhook-timestamp": now,
            "webhook-signature": "v1," + base64.b64encode(digest).decode(),
        }
        connection = http.client.HTTPConnection(parts.netloc, timeout=TIMEOUT)
        try:
            connection.request("POST", parts.path, body, headers)
            answer = connection.getresponse()
            answer.read()
            status, asked = answer.status, int(answer.getheader("retry-after", 0))
        except (OSError, http.client.HTTPException):
            status, asked = 0, 0
        connection.close()
    failures_in_a_row = 0 if status == 200 else failures_in_a_row + 1
    if args.breaker and failures_in_a_row >= args.breaker:
        failures_in_a_row, paused_until = 0, time.time() + 3
    return status, 0 if args.bug == "ignores-retry-after" else asked


def deliver(url: str, data: object) -> None:
    id, jitter = f"msg_{uuid.uuid4().hex}", None
    encoded = {"data_base64": base64.b64encode(json.dumps(data).encode()).decode()}
    event = {"specversion": "1.0", "id": id, "source": "/coupled", "type": "sent"}
    body = json.dumps(event | (encoded if args.base64 else {"data": data}))
    with contextlib.ExitStack() as held:
        for gap in GAPS + [None]:
            status, asked = attempt(url, id, body)
            if status == 410 and args.disable:
                args.url.remove(url)
            if status in (200, 410) or gap is None or (status == 429 and args.bug == "drops-429"):
                return
            if gap == GAPS[0]:
                held.enter_context(retriers)
            else:
                # Drawn at the second failure, so that only the long sequences take turns in the cycle.
                jitter = jitter or next(JITTER)
            time.sleep(max(asked, gap * (jitter or 1)))


def work() -> None:
    while True:
        url, data = waiting.get()
        if args.batch:
            time.sleep(0.2)
            data = [data] + [waiting.get()[1] for _ in range(waiting.qsize())]
        deliver(url, data)


class Api(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(204)
        self.end_headers()

    def do_POST(self) -> None:
        global cached, cached_until
        data = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path == "/subscriptions":
            args.url.append(data["url"])
        else:
            if time.time() >= cached_until:
                cached, cached_until = list(args.url), time.time() + args.cache
            for url in cached:
                waiting.put((url, data))
                if args.echo:
                    threading.Timer(0.5, waiting.put, [(url, data | {"state": "resolved"})]).start()
        self.do_GET()

    def log_message(self, *_: object) -> None:
        pass


for _ in range(args.workers):
    threading.Thread(target=work, daemon=True).start()
ThreadingHTTPServer(("127.0.0.1", args.port), Api).serve_forever()
