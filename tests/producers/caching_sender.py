"""Sends each event once, to the subscription of its topic. Usage: caching_sender.py PORT CACHE_SECONDS [preload]

The list of subscriptions is cached. With `preload`, the cache is filled at start-up, when the list is empty.
"""

import contextlib
import http.client
import json
import sys
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CACHE_SECONDS = float(sys.argv[2])
subscriptions: dict[str, str] = {}
cached_subscriptions: dict[str, str] = {}
cached_until = time.time() + CACHE_SECONDS if "preload" in sys.argv else 0.0


def send_event(url: str, body: bytes) -> None:
    with contextlib.suppress(OSError, http.client.HTTPException):
        urllib.request.urlopen(url, body, timeout=1).close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        global cached_subscriptions, cached_until
        body = self.rfile.read(int(self.headers["content-length"]))
        request = json.loads(body)
        if self.path == "/subscriptions":
            subscriptions[request["topic"]] = request["url"]
        else:
            if time.time() >= cached_until:
                cached_subscriptions, cached_until = dict(subscriptions), time.time() + CACHE_SECONDS
            if url := cached_subscriptions.get(request["topic"]):
                threading.Thread(target=send_event, args=(url, body)).start()
        self.send_response(204)
        self.end_headers()


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
