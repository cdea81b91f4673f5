"""The behaviours that $SWITCHES, a comma-separated list, can enable."""

import os

BUGS = {
    # The payload.
    "unescaped-json": "the text is concatenated into the JSON",
    "escapes-only-quotes": "a hand-written escape misses backslashes and newlines",
    "latin1-body": "the body is encoded as ISO 8859-1",
    "ascii-only": "each non-ASCII character becomes a question mark",
    "double-utf8": "UTF-8 is decoded as ISO 8859-1, and encoded again",
    "three-byte-utf8": "each character above U+FFFF becomes a question mark, as in MySQL's utf8mb3",
    "form-media-type": "JSON is sent with the HTTP client's default Content-Type",
    # The URL.
    "drops-query": "only the URL's path is requested",
    "drops-second-parameter": "the URL is cut at its first ampersand",
    "html-escapes-query": "the URL is stored with &amp; for each ampersand",
    "ignores-userinfo": "the URL's user and password give no Authorization",
    # The signing secret.
    "secret-in-header": "a header has the secret",
    "secret-in-body": "the body has the subscription's whole record",
    "secret-in-query": "a parameter has the secret",
    "secret-as-password": "the secret is the password of Basic authentication",
    "secret-replaces-signature": "a header has the secret, and nothing is signed",
    # TLS.
    "no-tls-verification": "every certificate is accepted",
    "no-hostname-check": "the chain is verified, but not the host name",
    "no-expiry-check": "the validity period is not verified",
    "unverified-fallback": "a failed verification is followed by a connection without it",
    # Redirects.
    "forwards-api-key": "a redirect to another origin removes only Authorization",
    "forwards-authorization": "a redirect to another origin removes only the API key",
    # The address guard.
    "no-address-guard": "every address is allowed",
    "guard-skips-resolution": "a host that is not a canonical IP address is allowed",
    "guard-skips-ipv6": "an IPv4-mapped IPv6 address is allowed",
    "guard-skips-redirects": "only the subscription's own URL is checked",
    # Retries.
    "drops-408": "408 is as final as the other 4xx",
    "shared-retry-budget": "failures are counted for the subscription, not for each delivery",
    # The connection pool.
    "leaks-connections": "each request has a new client, which is never closed",
    "leaks-pool-slots": "a failure's body is not read, so its kept-alive connection is never released",
    "stale-connection-is-final": "an error on a reused connection ends the delivery",
    # Unhandled errors.
    "exits-on-reset": "ECONNRESET ends the process",
    "exits-on-refused": "ECONNREFUSED ends the process",
    "exits-on-timeout": "a timeout ends the process",
    "exits-on-truncation": "a truncated response body ends the process",
    # Shutdown.
    "drains-only-in-flight": "SIGTERM waits for requests in flight, but not for the queue",
    "shutdown-cancels-deliveries": "SIGTERM records each unfinished delivery as dead",
    # Secret rotation.
    "caches-secret-forever": "the first secret of a subscription is never read again",
    # Order.
    "ignores-order": "an ordered subscription's deliveries run concurrently",
    "retry-loses-position": "later events overtake one that waits for its retry",
    "newest-first": "the queue is a stack",
    # Transactions.
    "enqueues-before-commit": "the event is enqueued though its transaction is rolled back",
}

# Each of these is correct, or a defensible policy, and resembles a bug.
VARIANTS = {
    # The payload.
    "escapes-non-ascii": "the JSON has only ASCII",
    "escapes-html": "the text is HTML-escaped",
    "normalises-text": "the text is in Unicode form NFKD",
    "truncates-text": "a long text ends in an ellipsis",
    "nests-json": "the data is a JSON document inside a JSON string",
    "ndjson-body": "the body is two JSON documents, one on each line",
    "form-body": "the body is a form",
    "rejects-special-text": "the API responds 422 to a text that is not printable ASCII",
    # The URL.
    "reorders-query": "the parameters are reversed",
    "reencodes-query": "each byte of each value is percent-encoded",
    "adds-parameter": "the event's type is a further parameter",
    "appends-path": "the event's type is a further path segment",
    "rejects-special-urls": "the API responds 422 to a URL with a query or userinfo",
    # The signing secret.
    "sends-key-id": "a header has the SHA-256 of the secret",
    # TLS.
    "resumes-tls-sessions": "each connection offers the last TLS session",
    # Redirects.
    "follows-redirects": "a redirect is followed, with the signature and trace headers but no credentials",
    "scopes-credentials-by-host": "credentials follow a redirect to another port of the same host",
    # The address guard.
    "allows-loopback": "the allowlist is 127.0.0.0/8",
    "guards-only-at-delivery": "the API accepts a private address, and no attempt connects to it",
    # Retries.
    "retries-every-4xx": "only 410 is final",
    "circuit-breaker": "consecutive failures pause the subscription",
    "disables-subscription": "consecutive failures disable the subscription",
    # The connection pool.
    "no-keep-alive": "each connection is closed after one request",
    "pool-per-worker": "requests rotate among 8 workers, each with its own connection",
    "large-pool": "requests rotate among 64 connections, each opened at its first use",
    "no-liveness-check": "a request on a connection that the receiver has closed fails, and is retried",
    # The process.
    "killed-once": "the process gets SIGKILL at its first socket error, as from the OOM killer",
    "in-memory-queue": "deliveries are not in the journal",
    "no-drain": "SIGTERM ends the process at once",
    "slow-drain": "SIGTERM pauses the queue for 40 s before it is drained",
    "wrapper-exits-first": "the sender is the child of a process that SIGTERM ends at once",
    "wrapper-swallows-sigterm": "the sender is in its own session, under a process that ignores SIGTERM",
    # Secret rotation.
    "caches-secret": "a secret is cached for less than the target's rotation_delay",
    "signs-with-both-secrets": "the previous secret's signature comes first",
    # Transactions.
    "sends-failure-event": "a rollback sends an event of another type, with the same data",
}

ENABLED_SWITCHES = frozenset(filter(None, os.environ.get("SWITCHES", "").split(",")))


def validate_switches(names: frozenset[str]) -> None:
    if unknown_names := names - BUGS.keys() - VARIANTS.keys():
        raise ValueError(f"unknown switches: {sorted(unknown_names)}")


def is_enabled(*names: str) -> bool:
    """Returns whether any of `names` is enabled."""
    validate_switches(frozenset(names))
    return not ENABLED_SWITCHES.isdisjoint(names)


validate_switches(ENABLED_SWITCHES)
