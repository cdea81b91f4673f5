"""The interface between the engine and its storage backends."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

LEASE_SECONDS = 2.0
POLL_INTERVAL_SECONDS = 0.1
WORKER_EXPIRY_SECONDS = 2.0

State = Literal["pending", "delivered", "dead"]


@dataclass(frozen=True)
class Event:
    id: str
    subscription_id: str
    payload: str


@dataclass(frozen=True)
class Claim:
    lease_token: str
    delivery_id: int | str
    event_id: str
    url: str
    payload: str
    attempt_count: int


@dataclass(frozen=True)
class AttemptResult:
    state: State
    error: str | None = None
    retry_interval_seconds: float = 0.0


class Store(Protocol):
    error_type: type[Exception]
    """The base class of the driver's errors."""

    def create_schema(self) -> None: ...

    def insert_subscription(self, subscription_id: str, url: str) -> None: ...

    def insert_event(self, event: Event, acknowledge: Callable[[], None]) -> None:
        """Stores the event and its delivery unless `event.id` exists, and then calls `acknowledge`."""

    def get_state(self, event_id: str) -> str | None: ...

    def claim_delivery(self, lease_token: str) -> Claim | None:
        """Leases one due delivery. Returns None after about `POLL_INTERVAL_SECONDS` if there is none."""

    def record_result(self, claim: Claim, result: AttemptResult) -> None:
        """Does nothing if another worker has taken over the lease."""

    def record_heartbeat(self, worker_id: str) -> None: ...

    def clean_up(self) -> None: ...
