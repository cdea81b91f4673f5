// Usage: PORT SECRET sleep|poll. POST a URL to it, and it delivers an event there on a 27-hour schedule.
const { createHmac, randomUUID } = require('node:crypto');
const { createServer } = require('node:http');
const { text } = require('node:stream/consumers');
const { setTimeout: sleep } = require('node:timers/promises');

const [port, secret, manner] = process.argv.slice(2);
const SCHEDULE = [5, 300, 1800, 7200, 18000, 36000, 36000];

// Null if that is the end of it, or else the seconds that the receiver asked for.
async function attempt(url, id) {
  const now = Math.floor(Date.now() / 1000);
  const body = JSON.stringify({ specversion: '1.0', id, source: '/node', type: 'sent' });
  const mac = createHmac('sha256', Buffer.from(secret.slice(6), 'base64')).update(`${id}.${now}.${body}`);
  const headers = {
    'content-type': 'application/cloudevents+json',
    'webhook-id': id,
    'webhook-timestamp': now,
    'webhook-signature': `v1,${mac.digest('base64')}`,
  };
  const deadline = new AbortController();
  const timer = setTimeout(() => deadline.abort(), 15000);
  try {
    const answer = await fetch(url, { method: 'POST', body, headers, signal: deadline.signal });
    await answer.text();
    return [200, 410].includes(answer.status) ? null : Number(answer.headers.get('retry-after'));
  } catch {
    return 0;
  } finally {
    clearTimeout(timer);
  }
}

const waiting = new Map();
if (manner === 'poll') {
  setInterval(() => waiting.forEach((due, wake) => due <= Date.now() && waiting.delete(wake) && wake()), 1000);
}

async function deliver(url) {
  const id = `msg_${randomUUID()}`;
  for (const gap of [...SCHEDULE, null]) {
    const asked = await attempt(url, id);
    if (asked === null || gap === null) return;
    const wait = 1000 * Math.max(gap, asked);
    await (manner === 'poll' ? new Promise((wake) => waiting.set(wake, Date.now() + wait)) : sleep(wait));
  }
}

createServer(async (request, answer) => {
  deliver(await text(request));
  answer.end();
}).listen(port, '127.0.0.1');
