"""A small webhook sender with a connection pool, an address guard and ordered subscriptions.

It passes the checks in tests/e2e/receiver_bugs.rs unless $SWITCHES names a bug from switches.py.
It serves on $PORT, and writes to $DATA_DIRECTORY.
"""

import os
import signal
import sys
import threading

from api import ApiHandler, ApiServer
from dispatcher import drain_queues, enqueue_delivery
from store import list_pending_deliveries, load_journal
from switches import is_enabled


def fork_from_wrapper() -> None:
    """Returns in the child. The parent waits for it, as a shell script without `exec` does."""
    swallows_sigterm = is_enabled("wrapper-swallows-sigterm")
    if os.fork() == 0:
        if swallows_sigterm:
            os.setsid()
        return
    if swallows_sigterm:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))


def main() -> None:
    if is_enabled("wrapper-exits-first", "wrapper-swallows-sigterm"):
        fork_from_wrapper()
    # Threads inherit the mask, so only sigwait receives the signal.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    load_journal()
    for delivery in list_pending_deliveries():
        enqueue_delivery(delivery)
    server = ApiServer(("127.0.0.1", int(os.environ["PORT"])), ApiHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    signal.sigwait([signal.SIGTERM])
    if not is_enabled("no-drain"):
        drain_queues()
    os._exit(0)


if __name__ == "__main__":
    main()
