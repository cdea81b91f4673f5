"""Usage: PORT SECRET MANNER [DATABASE]. POST a URL to it, and it delivers an event there on a 27-hour schedule."""

import base64
import ctypes
import hmac
import http.client
import itertools
import json
import os
import select
import signal
import socket
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

port, secret, manner = sys.argv[1:4]
SCHEDULE = [5, 300, 1800, 7200, 18000, 36000, 36000]
if manner == "never-stops":
    SCHEDULE = [5 * 6**retry for retry in range(9)]
libc = ctypes.CDLL(None)


def attempt(url, id):
    """Nothing if that is the end of it, or else the seconds that the receiver asked for."""
    now, parts = str(int(time.time())), urlsplit(url)
    body = json.dumps({"specversion": "1.0", "id": id, "source": "/python", "type": "sent"})
    digest = hmac.digest(base64.b64decode(secret[6:]), f"{id}.{now}.{body}".encode(), "sha256")
    headers = {
        "content-type": "application/cloudevents+json",
        "webhook-id": id,
        "webhook-timestamp": now,
        "webhook-signature": "v1," + base64.b64encode(digest).decode(),
    }
    connection = http.client.HTTPConnection(parts.netloc, timeout=15)
    try:
        connection.request("POST", parts.path, body, headers)
        answer = connection.getresponse()
        answer.read()
        return None if answer.status in (200, 410) else int(answer.getheader("retry-after", 0))
    except (OSError, http.client.HTTPException):
        return 0
    finally:
        connection.close()


def timespec(*seconds):
    return (ctypes.c_long * 4)(*itertools.chain(*((int(part), 0) for part in seconds)))


def pause(seconds):
    due = time.monotonic() + seconds
    if manner == "poll":
        while time.monotonic() < due:
            time.sleep(1)
    elif manner == "counts-ticks":
        for _ in range(seconds):
            time.sleep(1)
    elif manner == "busy":
        while time.monotonic() < due:
            pass
    elif manner == "timerfd":
        timer = libc.timerfd_create(time.CLOCK_MONOTONIC, 0)
        libc.timerfd_settime(timer, 0, timespec(seconds, seconds), None)
        os.read(timer, 8)
        os.close(timer)
    elif manner in ("setitimer", "posix-timer"):
        # A child of its own for each wait, as a process has one such timer.
        if (child := os.fork()) == 0:
            os.closerange(3, 1024)
            if manner == "setitimer":
                signal.setitimer(signal.ITIMER_REAL, seconds)
            else:
                timer = ctypes.c_void_p()
                libc.timer_create(time.CLOCK_MONOTONIC, None, ctypes.byref(timer))
                libc.timer_settime(timer, 0, timespec(0, seconds), None)
            signal.pause()
        os.waitpid(child, 0)
    elif manner == "unmovable-later" and seconds >= 1800:
        libc.mq_timedreceive(-1, None, 0, None, timespec(1))
        time.sleep(seconds)
    elif manner == "real-time":
        # TCP's own timers are out of any supervisor's reach: this one admits a peer that never speaks.
        with socket.create_server(("127.0.0.1", 0)) as server:
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, min(seconds, 3))
            with socket.create_connection(server.getsockname()):
                select.select([server], [], [])
    else:
        threading.Event().wait(seconds)


def deliver(url):
    id = f"msg_{uuid.uuid4().hex}"
    for gap in SCHEDULE + [None]:
        asked = attempt(url, id)
        if asked is None or gap is None:
            return
        pause(max(gap, asked))


def query(sql, *values):
    with lock, database.cursor() as cursor:
        cursor.execute(sql, values)
        return cursor.fetchall() if cursor.description else None


def deliver_row(id, url, failures):
    asked = attempt(url, id)
    if asked is not None and failures < len(SCHEDULE):
        wait = max(SCHEDULE[failures], asked)
        query("UPDATE queue SET failures = failures + 1, due = now() + %s * interval '1 s' WHERE id = %s", wait, id)


def work_queue():
    while True:
        for row in query("UPDATE queue SET due = NULL WHERE due <= now() RETURNING id, url, failures"):
            threading.Thread(target=deliver_row, args=row).start()
        time.sleep(1)


class Api(BaseHTTPRequestHandler):
    def do_POST(self):
        url = self.rfile.read(int(self.headers["content-length"])).decode()
        if manner == "postgresql":
            query("INSERT INTO queue VALUES (%s, %s, 0, now())", f"msg_{uuid.uuid4().hex}", url)
        else:
            threading.Thread(target=deliver, args=[url]).start()
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


def keep_lease():
    while True:
        renewed = time.monotonic()
        time.sleep(1)
        if time.monotonic() - renewed > 30:
            os._exit(1)


if manner == "keeps-a-lease":
    threading.Thread(target=keep_lease).start()
if manner == "postgresql":
    import psycopg2

    lock, database = threading.Lock(), None
    while not database:
        try:
            database = psycopg2.connect(sys.argv[4])
        except psycopg2.OperationalError:
            time.sleep(0.05)
    database.autocommit = True
    query("CREATE TABLE queue (id text, url text, failures int, due timestamptz)")
    threading.Thread(target=work_queue).start()
ThreadingHTTPServer(("127.0.0.1", int(port)), Api).serve_forever()
