"""A queue and its workers for each subscription, and their shutdown."""

import queue
import threading
import time

from retries import process_delivery
from store import (
    Delivery,
    Subscription,
    list_pending_deliveries,
    save_row,
    subscriptions,
)
from switches import is_enabled

WORKERS_PER_SUBSCRIPTION = 2
DRAIN_POLL_SECONDS = 0.05
SLOW_DRAIN_SECONDS = 40.0

# By subscription id.
queues: dict[str, queue.Queue[Delivery]] = {}
queues_lock = threading.Lock()
in_flight_ids: set[str] = set()
is_dispatching = threading.Event()
is_dispatching.set()


def run_worker(subscription: Subscription, is_serial: bool) -> None:
    delivery_queue = queues[subscription.id]
    delivery = delivery_queue.get()
    while True:
        is_dispatching.wait()
        in_flight_ids.add(delivery.id)
        retry_interval = process_delivery(delivery, subscription)
        in_flight_ids.remove(delivery.id)
        if retry_interval and is_serial and not is_enabled("retry-loses-position"):
            time.sleep(retry_interval)
            continue
        if retry_interval:
            threading.Timer(retry_interval, delivery_queue.put, [delivery]).start()
        delivery = delivery_queue.get()


def enqueue_delivery(delivery: Delivery) -> None:
    subscription = subscriptions[delivery.subscription_id]
    with queues_lock:
        if subscription.id not in queues:
            queues[subscription.id] = queue.LifoQueue() if is_enabled("newest-first") else queue.Queue()
            is_serial = subscription.is_ordered and not is_enabled("ignores-order")
            for _ in range(1 if is_serial else WORKERS_PER_SUBSCRIPTION):
                threading.Thread(target=run_worker, args=(subscription, is_serial), daemon=True).start()
    queues[subscription.id].put(delivery)


def drain_queues() -> None:
    if is_enabled("shutdown-cancels-deliveries"):
        for delivery in list_pending_deliveries():
            delivery.state = "dead"
            save_row(delivery)
    if is_enabled("slow-drain"):
        is_dispatching.clear()
        time.sleep(SLOW_DRAIN_SECONDS)
        is_dispatching.set()
    if is_enabled("drains-only-in-flight"):
        is_dispatching.clear()
    while list_pending_deliveries() if is_dispatching.is_set() else in_flight_ids:
        time.sleep(DRAIN_POLL_SECONDS)
