"""One replica of a webhook sender on Procrastinate: an HTTP API and a worker. It reads PORT."""

import asyncio
import os

from aiohttp import web
from tasks import app, deliver_webhook

routes = web.RouteTableDef()


@routes.get("/health")
async def get_health(_request: web.Request) -> web.Response:
    return web.Response()


@routes.post("/events")
async def create_event(request: web.Request) -> web.Response:
    event = await request.json()
    job_id = await deliver_webhook.defer_async(event_id=event["id"], url=event["url"])
    return web.json_response({"job": job_id}, status=202)


@routes.get("/jobs/{id}")
async def get_job(request: web.Request) -> web.Response:
    status = await app.job_manager.get_job_status_async(int(request.match_info["id"]))
    return web.json_response({"state": status.value})


async def main() -> None:
    api = web.Application()
    api.add_routes(routes)
    runner = web.AppRunner(api)
    await runner.setup()
    async with app.open_async():
        await web.TCPSite(runner, "127.0.0.1", int(os.environ["PORT"])).start()
        # A replica whose worker has stopped exits, so that its supervisor restarts it.
        await app.run_worker_async(concurrency=10)


asyncio.run(main())
