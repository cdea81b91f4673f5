"""Sends HTTP/1.1 requests over a pool of kept-alive connections."""

import itertools
import select
import threading
from collections import defaultdict
from http.client import HTTPConnection, HTTPException, HTTPResponse, IncompleteRead
from urllib.parse import SplitResult

from switches import is_enabled
from tls import open_stream, save_session

MAX_BODY_BYTES = 512 * 1024
MAX_CONNECTION_COUNT = 2 if is_enabled("leaks-pool-slots") else 256
POOL_COUNT = 64 if is_enabled("large-pool") else 8 if is_enabled("pool-per-worker") else 1

# By pool index, scheme, host and port.
idle_connections: defaultdict[tuple, list[HTTPConnection]] = defaultdict(list)
leaked_connections: list[HTTPConnection] = []
pool_indexes = itertools.cycle(range(POOL_COUNT))
pool_slots = threading.Semaphore(MAX_CONNECTION_COUNT)
pool_lock = threading.Lock()


class StaleConnectionError(Exception):
    pass


def take_idle_connection(key: tuple) -> HTTPConnection | None:
    with pool_lock:
        while idle_connections[key]:
            connection = idle_connections[key].pop()
            # An idle connection is readable only if the receiver has closed it.
            is_closed = bool(select.select([connection.sock], [], [], 0)[0])
            if not is_closed or is_enabled("no-liveness-check", "stale-connection-is-final"):
                return connection
            connection.close()
    return None


def open_connection(url: SplitResult) -> HTTPConnection:
    connection = HTTPConnection(url.hostname, url.port)
    connection.sock = open_stream(url)
    return connection


def release_connection(key: tuple, connection: HTTPConnection, response: HTTPResponse) -> None:
    if response.will_close or not response.isclosed() or is_enabled("no-keep-alive"):
        connection.close()
    elif is_enabled("leaks-connections"):
        leaked_connections.append(connection)
    else:
        with pool_lock:
            idle_connections[key].append(connection)


def read_body(response: HTTPResponse) -> None:
    body = response.read(MAX_BODY_BYTES)
    if response.length and len(body) < MAX_BODY_BYTES:
        raise IncompleteRead(body)


def send_request(url: SplitResult, headers: dict[str, str], body: bytes) -> HTTPResponse:
    key = (next(pool_indexes), url.scheme, url.hostname, url.port)
    pool_slots.acquire()
    connection = reused_connection = take_idle_connection(key)
    try:
        connection = connection or open_connection(url)
        stream = connection.sock
        connection.request("POST", url._replace(scheme="", netloc="").geturl(), body, headers)
        response = connection.getresponse()
        save_session(url, stream)
        if response.status >= 400 and response.length and not response.will_close and is_enabled("leaks-pool-slots"):
            leaked_connections.append(connection)
            return response
        read_body(response)
        release_connection(key, connection, response)
    except (OSError, HTTPException) as error:
        pool_slots.release()
        if connection:
            connection.close()
        if reused_connection and is_enabled("stale-connection-is-final"):
            raise StaleConnectionError from error
        raise
    pool_slots.release()
    return response
