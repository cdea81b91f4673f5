"""Usage: soak_queue.py PORT URL MODE. `POST /MARKER` queues an event, and `GET /MARKER` returns its status.

volatile         the first process stalls between a request's head and its body, and its queue dies with it
leased           the same, but the next process sends that queue after LEASE_SECONDS
status-expires   event 2 is dead-lettered, and the status endpoint responds with 401
trigger-expires  event 2 is dead-lettered, and triggers get 401 after event 4
compresses       event 2 is sent in an encoding that the receiver does not read
"""

import http.client
import lzma
import queue
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

LEASE_SECONDS = 6

port, url, mode = int(sys.argv[1]), urlsplit(sys.argv[2]), sys.argv[3]
journal = Path("journal")
is_restarted = journal.exists()
pending_markers: queue.Queue[str] = queue.Queue()
statuses: dict[str, str] = {}
has_stalled = threading.Event()


def is_first_process_event(marker: str) -> bool:
    return mode in ("volatile", "leased") and not is_restarted and marker[-8:].startswith("1")


def send_event(marker: str) -> str:
    if mode.endswith("-expires") and marker.endswith("10000002"):
        return "dead"
    body = marker.encode()
    connection = http.client.HTTPConnection(url.netloc)
    connection.putrequest("POST", url.path)
    if mode == "compresses" and marker.endswith("10000002"):
        body = lzma.compress(body * 100)
        connection.putheader("Content-Encoding", "xz")
    connection.putheader("Content-Length", str(len(body)))
    connection.endheaders()
    if is_first_process_event(marker):
        has_stalled.set()
        threading.Event().wait()
    connection.send(body)
    connection.getresponse().read()
    connection.close()
    return "delivered"


def deliver_events() -> None:
    while True:
        marker = pending_markers.get()
        statuses[marker] = send_event(marker)


class Handler(BaseHTTPRequestHandler):
    def send_text(self, status: int, text: str = "") -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def do_POST(self) -> None:
        marker = self.path[1:]
        if mode == "trigger-expires" and any(known.endswith("10000004") for known in list(statuses)):
            return self.send_text(401)
        statuses[marker] = "pending"
        pending_markers.put(marker)
        if is_first_process_event(marker):
            with journal.open("a") as file:
                print(marker, file=file)
            has_stalled.wait()
        self.send_text(202)

    def do_GET(self) -> None:
        status = statuses.get(self.path[1:])
        if mode == "status-expires":
            self.send_text(401)
        else:
            self.send_text(200 if status else 404, status or "")

    def log_message(self, *_: object) -> None:
        pass


if mode == "leased" and is_restarted:
    for leased_marker in journal.read_text().split():
        threading.Timer(LEASE_SECONDS, pending_markers.put, [leased_marker]).start()
threading.Thread(target=deliver_events, daemon=True).start()
ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()
