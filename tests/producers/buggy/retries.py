"""What an attempt's result means: delivered, dead, or due again and when."""

import email.utils
import http.client
import itertools
import json
import time

from attempt import Answer, Unhandled, attempt
from bugs import bug

GAPS = [0.4, 1.2, 3.6]
LONGEST_RETRY_AFTER = 30.0
# Fixed, so that no test depends on luck.
JITTER = [itertools.cycle([0.8, 1.2, 1.0, 0.85, 1.15]) for _ in GAPS]


def try_once(delivery: dict) -> dict:
    """Makes one attempt, and returns the fields of the delivery that it changes."""
    try:
        answer = attempt(delivery)
        log(answer)
    except Unhandled:
        return {"state": "dead"}
    except (OSError, http.client.HTTPException, ValueError):
        return retry(delivery) | ({"attempts": delivery["attempts"]} if bug("resets-not-counted") else {})

    if is_success(answer.status):
        return {"state": "delivered"}
    if answer.status == 410 and not bug("retries-410") or answer.status == 429 and bug("drops-429"):
        return {"state": "dead"}
    try:
        return retry(delivery, asked_wait(answer))
    except ValueError:
        return {"state": "dead"} if bug("junk-ends-retries") else retry(delivery)


def is_success(status: int) -> bool:
    if bug("only-200"):
        return status == 200
    return 200 <= status < (400 if bug("redirect-is-success") else 300)


def log(answer: Answer) -> None:
    """Stands for the insert into a table of attempts. If it fails, so does the attempt."""
    text = answer.body.decode(errors="strict" if bug("log-needs-utf8") else "replace")
    if bug("parses-answer") or bug("log-needs-json") and text:
        json.loads(text)
    if bug("log-refuses-nul") and "\0" in text or bug("log-limits-size") and len(answer.body) > 256 * 1024:
        raise ValueError("the log refused the answer")


def asked_wait(answer: Answer) -> float:
    value = answer.headers.get("retry-after")
    if value is None or bug("ignores-retry-after"):
        return 0
    if value.isdecimal():
        return -1 if bug("overflows-timer") and int(value) * 1000 >= 2**31 else int(value)
    if bug("ignores-dates"):
        return 0
    return max(0, email.utils.parsedate_to_datetime(value).timestamp() - time.time())


def retry(delivery: dict, asked: float = 0) -> dict:
    made = delivery["attempts"] + 1
    if bug("never-retries") or made > len(GAPS) and not bug("never-gives-up"):
        return {"state": "dead"}
    step = min(made, 2 if bug("capped-backoff") else len(GAPS)) - 1
    gap = max(GAPS[step] * next(JITTER[step]), min(asked, LONGEST_RETRY_AFTER))
    if bug("no-pause") or asked < 0:
        gap = 0
    return {"state": "pending", "attempts": made, "due": time.time() + gap}
