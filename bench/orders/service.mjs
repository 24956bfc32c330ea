// The service behind tripgate: tools/examples/batch_service.mjs, with the benchmark's work in place
// of its printing. At /one it takes a single message, as tools/examples/http_service.mjs does.
import { createServer } from 'node:http';

import { store } from './work.mjs';

/** @typedef {import('node:http').IncomingMessage} Request */

/** @param {Request} request */
async function read(request) {
  let text = '';
  for await (const chunk of request.setEncoding('utf8')) text += chunk;
  return text;
}

/** @param {Request} request */
async function handleOne(request) {
  const id = String(request.headers['tripgate-message-id']);
  await store([{ id, order: JSON.parse(await read(request)) }]);
  return '';
}

/** @param {Request} request */
async function handleBatch(request) {
  /** @type {{id: string, body?: string, body_json?: import('./work.mjs').Parsed['order']}[]} */
  const messages = JSON.parse(await read(request));
  const orders = [];
  const results = [];
  for (const [index, { id, body = '', body_json: order }] of messages.entries()) {
    try {
      orders.push({ id, order: order ?? JSON.parse(body) });
    } catch {
      results.push({ index, verdict: 'dead-letter', reason: 'NotJson' });
    }
  }
  await store(orders);
  return JSON.stringify({ results });
}

const server = createServer(async (request, response) => {
  response.end(await (request.url === '/one' ? handleOne : handleBatch)(request));
});

server.listen(0, '127.0.0.1', () => {
  const { port } = /** @type {import('node:net').AddressInfo} */ (server.address());
  console.log(`http://127.0.0.1:${port}`);
});
