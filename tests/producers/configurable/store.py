"""Subscriptions and deliveries, in memory and in an append-only journal."""

import json
import os
import threading
import uuid
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from switches import is_enabled

DATA_DIRECTORY = Path(os.environ["DATA_DIRECTORY"])
JOURNAL_PATH = DATA_DIRECTORY / "journal"

State = Literal["pending", "delivered", "dead"]


def generate_id() -> str:
    return uuid.uuid4().hex


@dataclass
class Subscription:
    url: str
    secret: str
    is_ordered: bool
    previous_secret: str | None = None
    is_active: bool = True
    id: str = field(default_factory=generate_id)


@dataclass
class Delivery:
    subscription_id: str
    event_type: str
    data: dict[str, str]
    state: State = "pending"
    attempt_count: int = 0
    id: str = field(default_factory=generate_id)


subscriptions: dict[str, Subscription] = {}
deliveries: dict[str, Delivery] = {}
journal_lock = threading.Lock()


def index_row(row: Subscription | Delivery) -> None:
    (deliveries if isinstance(row, Delivery) else subscriptions)[row.id] = row


def save_row(row: Subscription | Delivery) -> None:
    with journal_lock, JOURNAL_PATH.open("a") as journal:
        index_row(row)
        if not (isinstance(row, Delivery) and is_enabled("in-memory-queue")):
            journal.write(json.dumps(asdict(row)) + "\n")


def load_journal() -> None:
    JOURNAL_PATH.touch()
    for fields in map(json.loads, JOURNAL_PATH.read_text().splitlines()):
        index_row(Subscription(**fields) if "url" in fields else Delivery(**fields))


def list_pending_deliveries() -> list[Delivery]:
    """Returns them in the order of their creation."""
    with journal_lock:
        return [delivery for delivery in deliveries.values() if delivery.state == "pending"]
