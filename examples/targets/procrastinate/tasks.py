"""The Procrastinate app and its tasks. It reads DATABASE_URL."""

import os

import aiohttp
from procrastinate import App, PsycopgConnector, RetryStrategy

app = App(connector=PsycopgConnector(conninfo=os.environ["DATABASE_URL"]))


@app.task(retry=RetryStrategy(max_attempts=6, exponential_wait=2))
async def deliver_webhook(event_id: str, url: str) -> None:
    timeout = aiohttp.ClientTimeout(total=10)
    async with aiohttp.request("POST", url, json={"id": event_id}, timeout=timeout) as response:
        response.raise_for_status()


# Procrastinate recovers a dead worker's jobs only through this task, from its guide "Retry stalled jobs".
@app.periodic(cron="*/10 * * * *")
@app.task(queueing_lock="retry_stalled_jobs")
async def retry_stalled_jobs(timestamp: int) -> None:
    for job in await app.job_manager.get_stalled_jobs():
        await app.job_manager.retry_job(job)
