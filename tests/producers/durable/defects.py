"""The defects that `DEFECT` can enable, with the backends that implement each.

None shows without a fault, except for the two races, which can also occur by chance.
"""

import os

ALL_BACKENDS = ("postgresql", "mysql", "redis")

DEFECTS = {
    # The event row is committed by itself, so a repeated trigger finds the key and inserts no delivery.
    "event-before-delivery": ("postgresql",),
    # The idempotency key is set ahead of the transaction that stores the event.
    "key-before-event": ("redis",),
    # The 202 is written while the transaction is still open.
    "acknowledges-before-commit": ("postgresql",),
    # A failed COMMIT is logged, and the trigger gets 202.
    "swallows-commit-error": ("mysql",),
    # An event that can't be stored gets 202, is kept in memory for two more tries, and is then dropped.
    "buffers-in-memory": ALL_BACKENDS,
    # One statement claims a delivery and another sets its lease. Nothing recovers a claim that has no lease.
    "claim-without-lease": ("postgresql", "redis"),
    # The claim removes the delivery from the queue, and only a recorded failure puts it back.
    "pops-before-sending": ("redis",),
    # A retry deletes the row and inserts a new one, with no transaction.
    "deletes-then-reinserts": ("mysql",),
    # A database error ends the thread that claims deliveries, and the API stays up.
    "worker-dies-on-disconnect": ALL_BACKENDS,
    # A database error in that thread ends the process. Under a supervisor, this loses nothing.
    "exits-on-disconnect": ALL_BACKENDS,
    # The claim is a SELECT FOR UPDATE in autocommit mode, and then an UPDATE by id alone.
    "lock-without-transaction": ("mysql",),
    # Each replica that reads a due retry queues it, whether or not its own ZREM removed it.
    "ignores-zrem-result": ("redis",),
    # An attempt's result is recorded without comparing the lease token.
    "unfenced-completion": ("postgresql", "redis"),
}

DEFECT = os.environ.get("DEFECT", "none")


def has_defect(name: str) -> bool:
    if name not in DEFECTS:
        raise KeyError(f"{name!r} is not in DEFECTS")
    return name == DEFECT


def validate_defect(backend: str) -> None:
    if DEFECT != "none" and backend not in DEFECTS.get(DEFECT, ()):
        raise SystemExit(f"DEFECT={DEFECT} is not implemented for the backend {backend}")
