"""Usage: PORT DATABASE_URL INTERVAL... POST a URL to it, and it delivers an event there from a queue in that database.

Each due time is read from the database's clock, so a server that is not warped delays every retry.
"""

import http.client
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

port, database_url, *intervals = sys.argv[1:]
address = urlsplit(database_url)


class SqlQueue:
    def __init__(self):
        if address.scheme == "mysql":
            import pymysql

            login = {"user": address.username, "password": address.password, "database": address.path[1:]}
            self.connection = pymysql.connect(host=address.hostname, port=address.port, autocommit=True, **login)
            self.now = "unix_timestamp(now(6))"
        else:
            import psycopg2

            self.connection = psycopg2.connect(database_url)
            self.connection.autocommit = True
            self.now = "extract(epoch FROM now())"
        self.execute("CREATE TABLE IF NOT EXISTS queue (job varchar(500) PRIMARY KEY, due double precision)")

    def execute(self, sql, *values):
        with self.connection.cursor() as cursor:
            cursor.execute(sql, values)
            return cursor.fetchall() if cursor.description else None

    def add_job(self, job, delay):
        self.execute(f"INSERT INTO queue VALUES (%s, {self.now} + %s)", job, delay)

    def list_due_jobs(self):
        return [job for (job,) in self.execute(f"SELECT job FROM queue WHERE due <= {self.now}")]

    def remove_job(self, job):
        self.execute("DELETE FROM queue WHERE job = %s", job)


class RedisQueue:
    def __init__(self):
        import redis

        self.client = redis.Redis.from_url(database_url, decode_responses=True)

    def get_time(self):
        seconds, microseconds = self.client.time()
        return seconds + microseconds / 1e6

    def add_job(self, job, delay):
        self.client.zadd("queue", {job: self.get_time() + delay})

    def list_due_jobs(self):
        return self.client.zrangebyscore("queue", 0, self.get_time())

    def remove_job(self, job):
        self.client.zrem("queue", job)


def deliver_job(job):
    event_id, failure_count, url = job.split(" ")
    parts, failure_count = urlsplit(url), int(failure_count)
    connection = http.client.HTTPConnection(parts.netloc, timeout=15)
    try:
        connection.request("POST", parts.path, "{}", {"webhook-id": event_id})
        is_delivered = connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        is_delivered = False
    connection.close()
    if not is_delivered and failure_count < len(intervals):
        worker_queue.add_job(f"{event_id} {failure_count + 1} {url}", float(intervals[failure_count]))
    worker_queue.remove_job(job)


class Api(BaseHTTPRequestHandler):
    def do_POST(self):
        url = self.rfile.read(int(self.headers["content-length"])).decode()
        with api_lock:
            api_queue.add_job(f"msg_{uuid.uuid4().hex} 0 {url}", 0)
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


# The API's connection stays idle between triggers, as one in a pool does.
Queue = RedisQueue if address.scheme == "redis" else SqlQueue
worker_queue, api_queue, api_lock = Queue(), Queue(), threading.Lock()
threading.Thread(target=ThreadingHTTPServer(("127.0.0.1", int(port)), Api).serve_forever, daemon=True).start()
while True:
    for due_job in worker_queue.list_due_jobs():
        deliver_job(due_job)
    time.sleep(1)
