// Sidequest imports a job's file in its worker threads, so this one has no side effects.
import { Job } from 'sidequest';

type Webhook = { id: string; url: string };

export class DeliverWebhook extends Job {
  async run({ id, url }: Webhook): Promise<void> {
    const response = await fetch(url, {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify({ id }),
      signal: AbortSignal.timeout(10_000),
    });
    await response.body?.cancel();
    if (!response.ok) throw new Error(`webhook ${id} got status ${response.status}`);
  }
}
