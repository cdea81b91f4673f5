"""A pool of DB-API connections in autocommit mode."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from queue import Empty, LifoQueue
from typing import Any


class ConnectionPool:
    def __init__(self, connect: Callable[[], Any]) -> None:
        self.connect = connect
        self.idle_connections: LifoQueue[Any] = LifoQueue()

    @contextmanager
    def open_cursor(self) -> Iterator[Any]:
        try:
            connection = self.idle_connections.get_nowait()
        except Empty:
            connection = self.connect()
        try:
            with connection.cursor() as cursor:
                yield cursor
        except Exception:
            # Closing rolls back an open transaction. The idle connections may have failed as well.
            connection.close()
            self.idle_connections = LifoQueue()
            raise
        self.idle_connections.put(connection)

    def execute_statement(self, statement: str, parameters: Sequence[object] | None = None) -> tuple[Any, ...] | None:
        """Returns the first row, if the statement returns any."""
        with self.open_cursor() as cursor:
            cursor.execute(statement, parameters)
            return cursor.fetchone() if cursor.description else None
