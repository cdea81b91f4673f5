// One replica of a webhook sender on graphile-worker: an HTTP API and a worker. It reads PORT and DATABASE_URL.
import express from 'express';
import { run } from 'graphile-worker';

type Webhook = { id: string; url: string };

declare global {
  namespace GraphileWorker {
    interface Tasks {
      deliverWebhook: Webhook;
    }
  }
}

async function deliverWebhook({ id, url }: Webhook): Promise<void> {
  const response = await fetch(url, {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify({ id }),
    signal: AbortSignal.timeout(10_000),
  });
  await response.body?.cancel();
  if (!response.ok) throw new Error(`webhook ${id} got status ${response.status}`);
}

const runner = await run({ connectionString: process.env.DATABASE_URL, concurrency: 10, taskList: { deliverWebhook } });

express()
  .use(express.json())
  .get('/health', (_request, response) => response.sendStatus(200))
  .post('/events', async (request, response) => {
    await runner.addJob('deliverWebhook', request.body);
    response.sendStatus(202);
  })
  .listen(Number(process.env.PORT), '127.0.0.1');

// A replica whose worker has stopped exits, so that its supervisor restarts it.
await runner.promise;
process.exit();
