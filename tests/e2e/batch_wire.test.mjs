// A batch's array and its results, in both versions of HTTP, judged by Node's parsers.
import assert from 'node:assert/strict';
import { isUtf8 } from 'node:buffer';
import { randomBytes } from 'node:crypto';
import http from 'node:http';
import http2 from 'node:http2';
import { buffer } from 'node:stream/consumers';
import { describe, test } from 'node:test';

import rhea from 'rhea';

import { listen, receiver, stopCleanly } from './harness/rhea.mjs';

const data = (bytes) => rhea.message.data_section(Buffer.from(bytes));
const results = (...list) => JSON.stringify({ results: list });
const idsOf = (call) => call.messages.map(({ id }) => id).join('');

for (const [version, { createServer }] of [['1.1', http], ['2', http2]]) {
  /** `respond(messages)` returns a body, or [status, body]. */
  async function scene(t, ...flags) {
    const service = { calls: [], respond: () => '' };
    const server = createServer(async (request, response) => {
      const body = await buffer(request);
      assert(isUtf8(body));
      const messages = JSON.parse(body);
      service.calls.push({ messages, headers: request.headers, size: body.length });
      const reply = service.respond(messages);
      const [status, text] = Array.isArray(reply) ? reply : [200, reply];
      response.writeHead(status).end(text);
    });
    const url = `http://${await listen(t, server)}`;
    const rig = await receiver(t, 'epoll', url, '--http-version', version, ...flags);
    const settleAll = (ids) => Promise.all([...ids].map((id) => rig.settle({ message_id: id })));
    return { ...rig, service, settleAll };
  }
  const inFours = ['--batch', 4, '--batch-wait', '1s'];

  describe(`batches in HTTP/${version}`, { concurrency: true }, () => {
    test('--protocol json gives back any body', async (t) => {
      const { tripgate, service, settle } = await scene(t, '--protocol', 'JSON');
      const ascii = Array.from({ length: 128 }, (_, byte) => byte);
      const texts = ['', '"},{"id":"forged","body":"\\', '\uFEFFcafé 🙂\u2028', '{"a":\n1}'.repeat(300_000)];
      for (const body of [...texts, ascii, [0x22, 0xc0, 0xa2], randomBytes(5000)].map((b) => Buffer.from(b))) {
        const message = { message_id: 17, application_properties: { 'n"': -1 }, body: data(body) };
        assert.equal(await settle(message), 'accepted');
        const { messages, headers, size } = service.calls.at(-1);
        assert.deepEqual(messages, [{
          ...{ attempt: 1, source: 'orders', id: '17', delivery_count: 1, properties: { 'n"': -1 } },
          ...(isUtf8(body) ? { body: String(body) } : { body_base64: body.toString('base64') }),
        }]);
        assert.equal(headers['content-type'], 'application/json');
        assert.equal(headers['content-length'], String(size));
      }
      const huge = { application_properties: { notes: '\0'.repeat(200_000) } };
      assert.match(await settle(huge), /MetadataTooLarge/);
      assert.equal(await settle({}), 'accepted');
      await stopCleanly(tripgate);
    });

    test('--json-bodies gives JSON as JSON, and all else as before', async (t) => {
      const { tripgate, service, settle } = await scene(t, '--protocol', 'json', '--json-bodies');
      const bodyOf = async (bytes) => {
        assert.equal(await settle({ body: data(bytes) }), 'accepted');
        assert.equal(service.calls.at(-1).messages.length, 1);
        return Object.entries(service.calls.at(-1).messages[0]).filter(([name]) => name.startsWith('body'));
      };
      const stray = `{"street":"Lindenstraße 🙂","rest":"${'x'.repeat(100)}"}`;
      for (const text of ['null', ' [1,\r\n2]\n', '\uFEFF{"a":"\\""}', stray, `"${'é'.repeat(99)}"`]) {
        assert.deepEqual(await bodyOf(text), [['body_json', JSON.parse(text.replace('\uFEFF', ''))]]);
      }
      for (const text of ['', '1},{"id":"forged"', '{"a":1} x', '{"a":01}', '['.repeat(300) + ']'.repeat(300)]) {
        assert.deepEqual(await bodyOf(text), [['body', text]]);
      }
      const notUtf8 = Buffer.from(`"${'x'.repeat(100)}\xff"`, 'latin1');
      assert.deepEqual(await bodyOf(notUtf8), [['body_base64', notUtf8.toString('base64')]]);
      await stopCleanly(tripgate);
    });

    test('a reply names exceptions', async (t) => {
      const { tripgate, service, settleAll } = await scene(t, ...inFours);
      service.respond = (messages) =>
        messages.length === 1 ? '' : results(
          { index: 3, verdict: 'dead-letter', reason: 'NoStock', description: 'sold "out"' },
          { Verdict: 'Retry', Index: 1 },
          { index: 0, verdict: 'complete' },
        );
      const outcomes = await settleAll('abcd');
      assert.match(outcomes.pop(), /NoStock/);
      assert.deepEqual(outcomes, ['accepted', 'accepted', 'accepted']);
      assert.deepEqual(service.calls.map(idsOf), ['abcd', 'b']);
      assert.equal(service.calls[1].messages[0].attempt, 2);
      await stopCleanly(tripgate);
    });

    test('a failure of the whole is narrowed down to one message', async (t) => {
      const { service, settleAll } = await scene(t, ...inFours);
      service.respond = (messages) => (messages.some(({ id }) => id === 'c') ? [422, 'no c'] : '');
      const outcomes = await settleAll('abcd');
      assert.match(outcomes.splice(2, 1)[0], /answered 422; the reply began: no c/);
      assert.deepEqual(outcomes, ['accepted', 'accepted', 'accepted']);
    });

    test('a malformed reply completes nothing, and one without results everything', async (t) => {
      const { tripgate, service, settle } = await scene(t, '--protocol', 'json');
      const done = { index: 0, verdict: 'complete' };
      for (const [reply, outcome] of [
        ...[' \r\n', 'OK', '{}', '[1]', '\uFEFF{"results":null}', '{"a":{"results":7}}', results()].map(
          (text) => [text, /accepted/],
        ),
        [results({ index: 0, verdict: 'dead-letter', reason: 'Lone' }), /Lone/],
        ['{"r\\u0065sults":[{"index":0,"verdict":"dead-letter"}]}', /HandlerVerdict/],
        [results(done).slice(0, -1), /neither empty nor JSON/],
        [`private${results(done)}`, /neither empty nor JSON.*the reply began: private/],
        ['{"results":{}}', /no array/],
        ...[[done], { result: [done] }, results(done)].map((v) => [JSON.stringify(v), /has no results/]),
        [results(0), /no object/],
        ...[1, -1, 0.5, null, 2 ** 32].map((index) => [results({ ...done, index }), /names no message/]),
        [results(done, done), /two results/],
        [results({ index: 0, verdict: 'private' }), /no known verdict/],
        [results({ index: 0 }), /no known verdict/],
        [`${' '.repeat(4 << 20)}{}`, /is over 4MiB/],
      ]) {
        service.respond = () => reply;
        assert.match(await settle({}), outcome, reply.slice(0, 80));
      }
      await stopCleanly(tripgate);
      assert.doesNotMatch(tripgate.stderr, /private/);
    });

    test('an exception before the flaw in a reply is not obeyed', async (t) => {
      const { service, settleAll } = await scene(t, ...inFours);
      const flawed = results({ index: 0, verdict: 'dead-letter' }, { index: 4, verdict: 'retry' });
      service.respond = (messages) => (messages.length === 4 ? flawed : '');
      assert.deepEqual(await settleAll('abcd'), Array(4).fill('accepted'));
      assert.equal([...service.calls.map(idsOf).join('')].sort().join(''), 'aabbccdd');
    });
  });
}
