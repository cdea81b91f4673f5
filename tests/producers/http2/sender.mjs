// Delivers each posted event with node:http2, over one session for each origin.
//
// DEFECT=error-event-only counts an attempt as failed only on an error status or an `error` event. node:http2 emits
// neither when the connection is closed cleanly before the response is complete.
// DEFECT=idle-timeout-only has no deadline: it destroys the session when a stream has received nothing for the timeout.
// DEFECT=abandons-stream gives up on an attempt at the timeout, and leaves its stream open.
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { connect, constants } from "node:http2";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const RETRY_DELAYS_MS = [400, 800, 1600];
const TIMEOUT_MS = 3000;
const MAX_RESPONSE_BYTES = 1 << 20;
const { DEFECT, PORT, SSL_CERT_FILE } = process.env;
/** @type {Map<string, import("node:http2").ClientHttp2Session>} */
const sessions = new Map();

/** @param {string} origin */
function getSession(origin) {
  let session = sessions.get(origin);
  if (!session || session.closed || session.destroyed) {
    session = connect(origin, { ca: readFileSync(SSL_CERT_FILE) }).on("error", () => {});
    sessions.set(origin, session);
  }
  return session;
}

/** @type {(url: URL, eventId: string, body: Buffer) => Promise<boolean>} */
function sendAttempt(url, eventId, body) {
  const { promise, resolve } = Promise.withResolvers();
  const headers = {
    ":method": "POST",
    ":path": url.pathname + url.search,
    "content-type": "application/json",
    "idempotency-key": eventId,
  };
  const session = getSession(url.origin);
  const stream = session.request(headers);
  if (DEFECT === "idle-timeout-only") stream.setTimeout(TIMEOUT_MS, () => session.destroy());
  else if (DEFECT === "abandons-stream") setTimeout(resolve, TIMEOUT_MS, false);
  else setTimeout(() => stream.destroy(new Error("timeout")), TIMEOUT_MS);
  let [status, expectedBytes, receivedBytes, hasError] = [0, 0, 0, false];
  stream.on("response", (head) => ([status, expectedBytes] = [head[":status"], Number(head["content-length"] ?? 0)]));
  stream.on("data", (chunk) => {
    receivedBytes += chunk.length;
    if (receivedBytes > MAX_RESPONSE_BYTES) stream.close(constants.NGHTTP2_CANCEL);
  });
  stream.on("error", () => (hasError = true));
  stream.on("close", () => {
    const isComplete = status >= 200 && receivedBytes >= Math.min(expectedBytes, MAX_RESPONSE_BYTES);
    resolve(status < 300 && (DEFECT === "error-event-only" ? !hasError : isComplete));
  });
  stream.end(body);
  return promise;
}

createServer(async (request, response) => {
  const body = await buffer(request);
  response.end();
  if (request.method !== "POST") return;
  for (const delay of [0, ...RETRY_DELAYS_MS]) {
    await sleep(delay);
    if (await sendAttempt(new URL(request.headers["x-url"]), request.headers["x-event-id"], body)) return;
  }
}).listen(Number(PORT), "127.0.0.1");
