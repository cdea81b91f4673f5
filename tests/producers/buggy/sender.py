"""A small webhook sender: its API, store and workers. It is correct unless $BUG names one of bugs.py.

Usage: sender.py PORT FOLDER
"""

import contextlib
import json
import sys
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from bugs import bug
from retries import try_once

LEASE = 2.5
POLL = 0.2

journal = Path(sys.argv[2], "journal")
tables: dict[str, dict[str, dict]] = {"endpoints": {}, "deliveries": {}}
endpoints, deliveries = tables.values()
store_lock = threading.Lock()
worker = threading.Lock() if bug("one-worker") else contextlib.nullcontext()


def save(table: str, row: dict) -> None:
    with store_lock, journal.open("a") as file:
        tables[table][row["id"]] = row
        if not (bug("memory-only") and table == "deliveries"):
            file.write(json.dumps([table, row]) + "\n")


def update(delivery: dict, **fields: object) -> None:
    delivery.update(fields)
    save("deliveries", delivery)


def recover() -> None:
    journal.touch()
    for table, row in map(json.loads, journal.read_text().splitlines()):
        tables[table][row["id"]] = row
    for delivery in list(deliveries.values()):
        if delivery["state"] == "sending" and bug("pops-before-sending"):
            del deliveries[delivery["id"]]
        elif delivery["state"] == "pending" or delivery["state"] == "sending" and not bug("claims-stay-stuck"):
            spawn(deliver, delivery)


def spawn(job: Callable, *arguments: object) -> None:
    threading.Thread(target=job, args=arguments, daemon=True).start()


def send_when_due(delivery: dict) -> None:
    time.sleep(max(0, delivery["due"] - time.time()))
    if endpoints[delivery["endpoint"]]["deleted"] and not bug("retries-outlive-endpoint", "cached-endpoints"):
        return update(delivery, state="dead")
    with worker:
        update(delivery, state="sending")
        update(delivery, **try_once(delivery))


def deliver(delivery: dict) -> None:
    send_when_due(delivery)
    while delivery["state"] == "pending":
        send_when_due(delivery)


def deliver_as_one_job(batch: list[dict]) -> None:
    """Calls all of an event's endpoints at once, and again if any failed."""
    while due := [delivery["due"] for delivery in batch if delivery["state"] == "pending"]:
        time.sleep(max(0, max(due) - time.time()))
        with ThreadPoolExecutor() as pool:
            pool.map(send_when_due, batch)


def deliver_in_turn(batch: list[dict]) -> None:
    for delivery in batch:
        send_when_due(delivery)
        if delivery["state"] == "pending":
            spawn(deliver, delivery)
        if delivery["state"] != "delivered" and bug("error-ends-job"):
            return


def poll(is_reaper: bool) -> None:
    """A worker that looks for due rows. With `is_reaper`, it takes only those whose lease has expired."""
    while True:
        with store_lock:
            now = time.time()
            unfinished = (row for row in deliveries.values() if row["state"] in ("pending", "sending"))
            due = (row for row in unfinished if max(row["due"], row.get("leased_until", 0)) <= now)
            batch = [row for row in due if row.get("leased_until") or not is_reaper]
            for delivery in batch if bug("shared-lease") else []:
                delivery["leased_until"] = now + LEASE
        for delivery in batch:
            send_when_due(delivery)
            delivery["leased_until"] = 0
        time.sleep(POLL)


def accept(topic: str, data: dict) -> str:
    event, now, batch = uuid.uuid4().hex, time.time(), []
    for endpoint in list(endpoints.values()):
        if endpoint["topic"] == topic and (not endpoint["deleted"] or bug("cached-endpoints")):
            delivery = {"id": f"{event}-{endpoint['id']}", "event": event, "endpoint": endpoint["id"], "data": data}
            delivery |= {"url": endpoint["url"], "secret": endpoint["secret"]}
            update(delivery, state="pending", attempts=0, created=now, due=now)
            batch.append(delivery)
    if bug("shared-job"):
        spawn(deliver_as_one_job, batch)
    elif bug("endpoints-in-turn", "error-ends-job"):
        spawn(deliver_in_turn, batch)
    elif not bug("shared-lease", "unlocked-claims"):
        for delivery in batch:
            spawn(deliver, delivery)
    return event


class Api(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path == "/events":
            return self.answer({"id": accept(request["topic"], request["data"])})
        endpoint = request | {"id": uuid.uuid4().hex, "deleted": False}
        save("endpoints", endpoint)
        self.answer({"id": endpoint["id"]})

    def do_DELETE(self) -> None:
        save("endpoints", endpoints[self.path.removeprefix("/endpoints/")] | {"deleted": True})
        self.answer({})

    def do_GET(self) -> None:
        self.answer({"state": deliveries.get(self.path.removeprefix("/deliveries/"), {}).get("state")})

    def answer(self, value: dict) -> None:
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


class Server(ThreadingHTTPServer):
    request_queue_size = 256


recover()
for index in range(2 if bug("shared-lease", "unlocked-claims") else 0):
    # Two equal workers may split a burst evenly, and then neither is idle when the other's lease expires.
    spawn(poll, index == 1 and bug("shared-lease"))
    time.sleep(POLL / 2)
Server(("127.0.0.1", int(sys.argv[1])), Api).serve_forever()
