// One replica of a webhook sender on Sidequest: an HTTP API and a worker. It reads PORT and DATABASE_URL.
import express from 'express';
import { Sidequest } from 'sidequest';
import { DeliverWebhook } from './jobs.ts';

await Sidequest.start({
  backend: { driver: '@sidequest/mysql-backend', config: process.env.DATABASE_URL! },
  queues: [{ name: 'default' }],
  dashboard: { enabled: false },
});

express()
  .use(express.json())
  .get('/health', (_request, response) => response.sendStatus(200))
  .post('/events', async (request, response) => {
    const job = await Sidequest.build(DeliverWebhook).enqueue(request.body);
    response.status(202).json({ job: job.id });
  })
  .get('/jobs/:id', async (request, response) => {
    const job = await Sidequest.job.get(Number(request.params.id));
    response.status(job ? 200 : 404).json({ state: job?.state });
  })
  .listen(Number(process.env.PORT), '127.0.0.1');
