"""A webhook engine that keeps its queue in a database, and runs as any number of replicas.

Usage: engine.py migrate DATABASE_URL
       engine.py serve DATABASE_URL PORT
"""

import sys
from urllib.parse import urlsplit

from api import ApiServer
from defects import validate_defect
from store import Store
from worker import start_worker


def open_store(database_url: str) -> Store:
    """Imports only the driver that `database_url` needs, as every crash is followed by a start-up."""
    backend = urlsplit(database_url).scheme
    validate_defect(backend)
    match backend:
        case "postgresql":
            from postgresql_store import PostgresqlStore

            return PostgresqlStore(database_url)
        case "mysql":
            from mysql_store import MysqlStore

            return MysqlStore(database_url)
        case "redis":
            from redis_store import RedisStore

            return RedisStore(database_url)
    raise SystemExit(f"DATABASE_URL has the unsupported scheme {backend!r}")


def main() -> None:
    match sys.argv[1:]:
        case ["migrate", database_url]:
            open_store(database_url).create_schema()
        case ["serve", database_url, port]:
            store = open_store(database_url)
            server = ApiServer(int(port), store)
            start_worker(store)
            server.serve_forever()
        case _:
            raise SystemExit(__doc__)


if __name__ == "__main__":
    main()
