// One replica of a webhook sender on BullMQ: an HTTP API and a worker. It reads PORT and REDIS_URL.
import { type Job, Queue, Worker } from 'bullmq';
import express from 'express';

type Webhook = { id: string; url: string };

async function deliverWebhook({ data: { id, url } }: Job<Webhook>): Promise<void> {
  const response = await fetch(url, {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify({ id }),
    signal: AbortSignal.timeout(10_000),
  });
  await response.body?.cancel();
  if (!response.ok) throw new Error(`webhook ${id} got status ${response.status}`);
}

const connection = { url: process.env.REDIS_URL };
const defaultJobOptions = { attempts: 8, backoff: { type: 'exponential', delay: 1000 } };
const queue = new Queue<Webhook>('webhooks', { connection, defaultJobOptions }).on('error', console.error);
new Worker('webhooks', deliverWebhook, { connection, concurrency: 10 }).on('error', console.error);
await queue.waitUntilReady();

express()
  .use(express.json())
  .get('/health', (_request, response) => response.sendStatus(200))
  .post('/events', async (request, response) => {
    // BullMQ ignores a job whose jobId exists, and keeps finished jobs by default.
    await queue.add('deliver', request.body, { jobId: request.body.id });
    response.sendStatus(202);
  })
  .get('/events/:id', async (request, response) => {
    response.json({ state: await queue.getJobState(request.params.id) });
  })
  .listen(Number(process.env.PORT), '127.0.0.1');
