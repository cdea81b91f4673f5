"""Redis: a blocking pop claims an id, and a script leases it.

An id moves from the list `ready` to the list `claimed`, and then to the sorted set `scheduled`,
whose score is the end of its lease or the time of its retry.
"""

import random
import time
from collections.abc import Callable

import redis
from defects import has_defect
from store import (
    LEASE_SECONDS,
    POLL_INTERVAL_SECONDS,
    WORKER_EXPIRY_SECONDS,
    AttemptResult,
    Claim,
    Event,
)

# ARGV: the current time.
QUEUE_DUE_DELIVERIES = """
local ids = redis.call('ZRANGEBYSCORE', 'scheduled', '-inf', ARGV[1])
for _, id in ipairs(ids) do
    redis.call('ZREM', 'scheduled', id)
    redis.call('LREM', 'claimed', 0, id)
    redis.call('HDEL', 'delivery:' .. id, 'lease_token')
    redis.call('LPUSH', 'ready', id)
end
return #ids
"""

# KEYS: the delivery. ARGV: its id, the lease token, the lease's end.
LEASE_DELIVERY = """
if redis.call('LREM', 'claimed', 1, ARGV[1]) == 0 then return nil end
redis.call('HSET', KEYS[1], 'lease_token', ARGV[2])
redis.call('ZADD', 'scheduled', ARGV[3], ARGV[1])
return redis.call('HMGET', KEYS[1], 'url', 'payload', 'attempt_count')
"""

# ARGV: the time at which a claim that still has no lease is queued again.
SCHEDULE_UNLEASED_CLAIMS = """
for _, id in ipairs(redis.call('LRANGE', 'claimed', 0, -1)) do
    redis.call('ZADD', 'scheduled', 'NX', ARGV[1], id)
end
return redis.call('LLEN', 'claimed')
"""

# KEYS: the delivery. ARGV: its id, the lease token or '' to skip the comparison, the state, the time of the retry.
RECORD_RESULT = """
if ARGV[2] ~= '' and redis.call('HGET', KEYS[1], 'lease_token') ~= ARGV[2] then return 0 end
redis.call('HDEL', KEYS[1], 'lease_token')
redis.call('HINCRBY', KEYS[1], 'attempt_count', 1)
if ARGV[3] == 'pending' then
    redis.call('ZADD', 'scheduled', ARGV[4], ARGV[1])
else
    redis.call('HSET', KEYS[1], 'state', ARGV[3])
    redis.call('ZREM', 'scheduled', ARGV[1])
end
return 1
"""


class RedisStore:
    error_type = redis.RedisError

    def __init__(self, database_url: str) -> None:
        self.client = redis.Redis.from_url(database_url, decode_responses=True)
        self.queue_script = self.client.register_script(QUEUE_DUE_DELIVERIES)
        self.lease_script = self.client.register_script(LEASE_DELIVERY)
        self.recovery_script = self.client.register_script(SCHEDULE_UNLEASED_CLAIMS)
        self.result_script = self.client.register_script(RECORD_RESULT)

    def create_schema(self) -> None:
        """Redis has no schema, and the client loads each script when EVALSHA first fails."""

    def insert_subscription(self, subscription_id: str, url: str) -> None:
        self.client.hset("subscriptions", subscription_id, url)

    def insert_event(self, event: Event, acknowledge: Callable[[], None]) -> None:
        key = f"delivery:{event.id}"
        url = self.client.hget("subscriptions", event.subscription_id)

        def insert_if_absent(pipeline: redis.client.Pipeline) -> None:
            if not pipeline.exists(key):
                pipeline.multi()
                fields = {"url": url, "payload": event.payload, "state": "pending", "attempt_count": 0}
                pipeline.hset(key, mapping=fields)
                pipeline.lpush("ready", event.id)

        if not has_defect("key-before-event") or self.client.set(f"idempotency:{event.id}", 1, nx=True):
            self.client.transaction(insert_if_absent, key)
        acknowledge()

    def get_state(self, event_id: str) -> str | None:
        return self.client.hget(f"delivery:{event_id}", "state")

    def claim_delivery(self, lease_token: str) -> Claim | None:
        self.queue_due_deliveries()
        if has_defect("pops-before-sending"):
            return self.pop_delivery(lease_token)
        event_id = self.client.blmove("ready", "claimed", POLL_INTERVAL_SECONDS, "RIGHT", "LEFT")
        if event_id is None:
            # The server times out all blocked clients on one tick, which would keep the replicas in step.
            time.sleep(random.uniform(0, POLL_INTERVAL_SECONDS))
            return None
        fields = self.lease_script([f"delivery:{event_id}"], [event_id, lease_token, time.time() + LEASE_SECONDS])
        return build_claim(lease_token, event_id, fields) if fields else None

    def queue_due_deliveries(self) -> None:
        if has_defect("ignores-zrem-result"):
            for event_id in self.client.zrangebyscore("scheduled", "-inf", time.time()):
                transaction = self.client.pipeline().zrem("scheduled", event_id).lrem("claimed", 0, event_id)
                transaction.lpush("ready", event_id).execute()
        else:
            self.queue_script(args=[time.time()])

    def pop_delivery(self, lease_token: str) -> Claim | None:
        popped = self.client.brpop(["ready"], POLL_INTERVAL_SECONDS)
        if popped is None:
            return None
        _, event_id = popped
        key = f"delivery:{event_id}"
        self.client.hset(key, "lease_token", lease_token)
        return build_claim(lease_token, event_id, self.client.hmget(key, "url", "payload", "attempt_count"))

    def record_result(self, claim: Claim, result: AttemptResult) -> None:
        lease_token = "" if has_defect("unfenced-completion") else claim.lease_token
        retry_time = time.time() + result.retry_interval_seconds
        self.result_script([f"delivery:{claim.event_id}"], [claim.event_id, lease_token, result.state, retry_time])

    def record_heartbeat(self, worker_id: str) -> None:
        self.client.zadd("workers", {worker_id: time.time()})

    def clean_up(self) -> None:
        self.client.zremrangebyscore("workers", "-inf", time.time() - WORKER_EXPIRY_SECONDS)
        if not has_defect("claim-without-lease"):
            self.recovery_script(args=[time.time() + LEASE_SECONDS / 2])


def build_claim(lease_token: str, event_id: str, fields: list[str]) -> Claim:
    url, payload, attempt_count = fields
    return Claim(lease_token, event_id, event_id, url, payload, int(attempt_count))
