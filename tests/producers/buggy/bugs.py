"""The bugs that can be switched on, by kind. Each has been reported against a real webhook sender."""

import os

BUGS = {
    # A plain success is taken for failure.
    "only-200": "any other 2xx counts as a failure",
    "parses-answer": "every answer is parsed as JSON, even an empty one",
    # The signature is not over the bytes sent.
    "signs-compact": "compact JSON is signed, and spaced JSON sent",
    "signs-sorted": "the keys are sorted for signing only",
    "signs-repr": "the text of the dict is signed",
    "signs-escaped": "the signer's JSON library escapes all but ASCII",
    "undecoded-key": "the whsec_ text itself is the key",
    # Retries are built differently from the first attempt.
    "unsigned-retries": "only the first attempt has the signature headers",
    "drained-body": "a retry declares a length, and no body follows",
    "frozen-timestamp": "signing happens once, ahead of the retry loop",
    "new-id": "each attempt gets its own id",
    "no-id": "there is no id, and the time in the body changes with each attempt",
    # A redirect loses the event.
    "redirect-as-get": "301, 302 and 303 are followed with an empty GET",
    "redirect-is-success": "any status below 400 counts as delivered",
    # One bad endpoint harms the others.
    "one-worker": "one worker makes every attempt",
    "endpoints-in-turn": "an event's endpoints are called one after another",
    "shared-job": "one endpoint's failure repeats the job for all of them",
    "error-ends-job": "one endpoint's failure drops the endpoints after it",
    # The deadline is missing or ends at the headers.
    "no-deadline": "an answer is awaited for ever",
    "deadline-ends-at-head": "the timer is cleared before the body is read",
    "deadline-per-read": "each byte that arrives starts the timer again",
    # The response body breaks the bookkeeping.
    "log-needs-utf8": "the log refuses an answer that isn't UTF-8",
    "log-refuses-nul": "the log refuses an answer with a NUL",
    "log-needs-json": "the log refuses an answer that is plain text",
    "log-limits-size": "the log refuses an answer over 256 kB",
    # The attempt count or schedule is not the configured one.
    "never-gives-up": "the limit on attempts has no effect",
    "never-retries": "there is only one attempt",
    "resets-not-counted": "an attempt without an answer is not saved, so the limit is never reached",
    "capped-backoff": "the gaps stop growing too soon",
    "no-pause": "retries follow at once",
    # The same delivery is sent twice at once.
    "shared-lease": "a batch shares one lease and is sent in turn, so a slow endpoint outlasts it",
    "unlocked-claims": "two workers read the due rows without locking",
    # Rate limits are mishandled.
    "drops-429": "429 is final, like other client errors",
    "ignores-retry-after": "the usual schedule applies",
    "ignores-dates": "Retry-After is understood only in seconds",
    "junk-ends-retries": "a Retry-After that can't be parsed ends the job",
    "overflows-timer": "a Retry-After beyond 32 bits of milliseconds fires at once",
    # A restart loses work.
    "memory-only": "deliveries are never saved",
    "pops-before-sending": "a delivery leaves the store for the length of an attempt",
    "claims-stay-stuck": "what a dead worker had claimed is never taken up",
    # The response is read without limit.
    "reads-everything": "the whole answer is buffered",
    # A clean close is not retried.
    "close-is-final": "a close with no answer is an unhandled error",
    "stale-connection": "the same, but only on a kept-alive connection",
    # The request itself is malformed.
    "length-in-characters": "Content-Length counts characters",
    "ignores-userinfo": "credentials in the URL are not sent",
    # Sending continues after removal.
    "retries-outlive-endpoint": "retries go on after the endpoint is deleted",
    "cached-endpoints": "a deleted endpoint still gets new events",
    "retries-410": "410 is retried like any failure",
}

CHOSEN = os.environ.get("BUG", "none")
if CHOSEN not in {"none", *BUGS}:
    raise SystemExit(f"no bug is called {CHOSEN}; choose from: {', '.join(BUGS)}")


def bug(*names: str) -> bool:
    """Whether one of these is switched on."""
    assert BUGS.keys() >= set(names), names
    return CHOSEN in names
