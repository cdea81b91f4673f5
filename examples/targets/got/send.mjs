// Sends one signed CloudEvent: node send.mjs URL TEXT
import { randomUUID } from 'node:crypto';
import got from 'got';
import { Webhook } from 'standardwebhooks';

const [url, text] = process.argv.slice(2);
const signer = new Webhook(process.env.WEBHOOK_SECRET);
const id = `msg_${randomUUID()}`;
const body = JSON.stringify({ specversion: '1.0', id, source: '/example', type: 'example.sent', data: { text } });

/** @param {import('got').Options} options */
function signAfresh({ headers }) {
  const now = new Date();
  headers['webhook-timestamp'] = String(Math.floor(now.getTime() / 1000));
  headers['webhook-signature'] = signer.sign(id, now, body);
}

await got.post(url, {
  body,
  headers: { 'content-type': 'application/cloudevents+json', 'webhook-id': id },
  hooks: { beforeRequest: [signAfresh] },
  followRedirect: false,
  timeout: { request: 5000 },
  // Without maxRetryAfter, got gives up when asked to wait for longer than its timeout.
  retry: { limit: 4, methods: ['POST'], maxRetryAfter: 60_000 },
});
