// The HTTP handler between two peers that are not ours: rhea as the broker, and Node's servers.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import http from 'node:http';
import https from 'node:https';
import net from 'node:net';
import { join } from 'node:path';
import { describe, test } from 'node:test';

import rhea from 'rhea';

import { certificates, httpService, tempDir } from './harness/index.mjs';
import { ioSkips, listen, receiver, stopCleanly } from './harness/rhea.mjs';

const OK = 'HTTP/1.1 200 OK\r\n';
const EMPTY = 'Content-Length: 0\r\n\r\n';
const keys = certificates();

/** A bare TCP service. Each request's head takes the next of `replies`, a text or a function. */
async function scriptedService(t) {
  const service = { replies: [], calls: [], connections: 0 };
  const server = net.createServer({ noDelay: true }, (socket) => {
    const connection = ++service.connections;
    let head = '';
    socket.on('data', (bytes) => {
      head += bytes.toString('latin1');
      const match = /^POST .*?Tripgate-Attempt: (\d+).*?\r\n\r\n/s.exec(head);
      if (!match) return;
      head = '';
      service.calls.push({ connection, attempt: Number(match[1]) });
      const reply = service.replies.shift();
      if (typeof reply === 'string') socket.write(reply, 'latin1');
      else reply(socket);
    });
  });
  service.url = `http://${await listen(t, server)}`;
  return service;
}

for (const [io, skip] of Object.entries(ioSkips)) {
  describe(`the HTTP handler on ${io}`, { skip }, () => {
    test('posts the exact body and the headers, on one connection', async (t) => {
      const service = await httpService(t);
      const url = `${service.url.replace('//', '//ann:s3cret@')}/in?code=k3y`;
      const { tripgate, settle } = await receiver(t, io, url, '--handler-header', 'X-Team: a, b');
      const awkward = ' 5% café\r\nX-Injected: 1 ';
      for (const size of [0, 1024, 3_000_000]) {
        const body = randomBytes(size);
        const message = {
          message_id: 'order 17',
          content_type: 'application/x-order',
          application_properties: { 'http://a/b': awkward },
          body: rhea.message.data_section(body),
        };
        assert.equal(await settle(message), 'accepted');
        assert(service.calls.at(-1).body.equals(body));
      }
      const { path, headers } = service.calls[0];
      assert.equal(path, '/in?code=k3y');
      assert.equal(headers.authorization, `Basic ${btoa('ann:s3cret')}`);
      assert.equal(headers['idempotency-key'], 'order 17');
      assert.equal(headers['content-type'], 'application/x-order');
      assert.equal(headers['tripgate-source'], 'orders');
      assert.equal(headers['x-team'], 'a, b');
      assert.equal(decodeURIComponent(headers['tripgate-property-http%3a%2f%2fa%2fb']), awkward);

      const huge = { application_properties: { notes: '\n'.repeat(100_000) } };
      assert.match(await settle(huge), /HeadersTooLarge/);
      service.respond = () => ({ status: 400, body: 'private words' });
      assert.match(await settle({}), /Http400/);
      assert.equal(service.calls.length, 4);
      assert.equal(service.connections, 1);
      await stopCleanly(tripgate);
      assert.doesNotMatch(tripgate.stderr, /s3cret|k3y|private words/);
    });

    test('turns statuses and reply headers into verdicts', async (t) => {
      const service = await httpService(t);
      const override = ['--verdict', '409,410=discard'];
      const { tripgate, settle } = await receiver(t, io, service.url, ...override);
      const saying = (status, headers) => ({ status, headers });
      const results = (verdict) =>
        ({ status: 200, body: JSON.stringify({ results: Array.from({ length: 99 }, (_, index) => ({ verdict, index })) }) });
      const ownReason = { 'Tripgate-Reason': 'NoStock', 'Tripgate-Description': 'caf\xE9 %s' };
      for (const [replies, attempts, outcome] of [
        [[500, 204], [1, 2], /accepted/],
        [[500, 408], [1, 2], /MaxRetriesExceeded/],
        [[404, 415], [1, 2], /MaxRetriesExceeded/],
        [[503, 401, 302, 200], [1, 1, 1, 1], /accepted/],
        [[409], [1], /accepted/],
        [[saying(422, ownReason)], [1], /NoStock.*caf\? %s|caf\? %s.*NoStock/],
        [[saying(200, { 'Tripgate-Verdict': 'Dead-Letter' })], [1], /Http200/],
        [[saying(500, { 'Tripgate-Verdict': 'handoff' })], [1], /accepted/],
        [[saying(200, { 'Tripgate-Verdict': 'fine' }), 200], [1, 2], /accepted/],
        [[results('retry'), results('dead-letter')], [1, 2], /give --batch/],
        [[results('guilty')], [1], /accepted/],
      ]) {
        service.calls.length = 0;
        service.respond = () => replies[service.calls.length - 1];
        assert.match(await settle({}), outcome);
        assert.deepEqual(service.calls.map((call) => call.attempt), attempts);
      }

      const times = [];
      service.respond = () =>
        times.push(performance.now()) === 1 ? saying(429, { 'Retry-After': '1.2' }) : 200;
      assert.equal(await settle({}), 'accepted');
      assert(times[1] - times[0] >= 1150, `it came back after ${times[1] - times[0]} ms`);
      assert.equal(service.calls.at(-1).attempt, 1);
      await stopCleanly(tripgate);
    });

    test('reads every framing, and tells a stale connection from a broken reply', async (t) => {
      const service = await scriptedService(t);
      const { tripgate, settle } = await receiver(t, io, service.url);
      const ending = (text) => (socket) => socket.end(text);
      const reset = (socket) => socket.resetAndDestroy();
      const fine = OK + EMPTY;
      // Each call is "attempt@connection".
      for (const [replies, calls] of [
        [[`${OK}Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n`], '1@1'],
        [[`HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 102 Processing\r\n\r\n${fine}`], '1@1'],
        [[ending(''), fine], '1@1 1@2'],
        [[reset, reset, fine], '1@2 1@3 2@4'],
        [[ending(`${OK}Content-Length: 5\r\n\r\nab`), fine], '1@4 2@5'],
        [[ending('HTTP/1.1 503 Busy\r\nContent-Length: 5\r\n\r\n'), fine], '1@5 1@6'],
        [[`${OK}Content-Length: x\r\n\r\n`, fine], '1@6 2@7'],
        [['220 mail ready\r\n', fine], '1@7 1@8'],
        [[ending('HTTP/1.0 200 OK\r\n\r\nuntil the end')], '1@8'],
        [[`${OK}Content-Length: 9000000\r\n\r\n${'x'.repeat(2_000_000)}`], '1@9'],
        [[`${fine}HTTP/1.1 400 Extra\r\n${EMPTY}`], '1@10'],
        [[fine], '1@11'],
      ]) {
        Object.assign(service, { replies, calls: [] });
        assert.equal(await settle({}), 'accepted', calls);
        assert.equal(service.calls.map((c) => `${c.attempt}@${c.connection}`).join(' '), calls);
      }

      let idle;
      service.replies = [(socket) => (idle = socket).write(fine), fine];
      assert.equal(await settle({}), 'accepted');
      idle.write(`HTTP/1.1 400 Unasked\r\n${EMPTY}`);
      await tripgate.until(() => idle.destroyed, 'it dropped the idle connection');
      assert.equal(await settle({}), 'accepted');
      await stopCleanly(tripgate);
    });

    test('a message that takes the service away spends its attempts', async (t) => {
      const service = await httpService(t, ({ id }) => {
        if (id !== 'killer') return 200;
        service.down();
        return new Promise(() => {});
      });
      const { tripgate, send, outcome, settle } = await receiver(t, io, service.url, '--max-attempts', 1);
      assert.equal(await settle({}), 'accepted');
      const killer = send({ message_id: 'killer' });
      assert.match(await outcome(killer), /ReplyCutOff.*went away during the call.*refused/);
      await stopCleanly(tripgate);
    });

    test('heeds a reply that comes before the body is sent', async (t) => {
      const size = 12_000_000;
      let received = 0;
      const server = net.createServer((socket) => {
        socket.once('data', (head) => {
          const subject = /Tripgate-Subject: (\w+)/.exec(head.toString('latin1'))[1];
          socket.write(subject === 'refuse' ? `HTTP/1.1 413 Too Large\r\n${EMPTY}` : OK + EMPTY);
          if (subject !== 'read') return void socket.pause();
          received = head.length - head.indexOf('\r\n\r\n') - 4;
          socket.on('data', (bytes) => (received += bytes.length));
        });
      });
      const { tripgate, settle } = await receiver(t, io, `http://${await listen(t, server)}`);
      const body = rhea.message.data_section(Buffer.alloc(size));
      assert.match(await settle({ subject: 'refuse', body }), /Http413/);
      assert.equal(await settle({ subject: 'ignore', body }), 'accepted');
      assert.equal(await settle({ subject: 'read', body }), 'accepted');
      await tripgate.until(() => received === size, 'the whole body arrived');
      await stopCleanly(tripgate);
    });

    test('spends an attempt on a timeout, and none while it cannot connect', async (t) => {
      const never = new Promise(() => {});
      const service = await httpService(t, ({ attempt }) => (attempt > 1 ? 200 : never));
      service.down();
      const limit = ['--handler-timeout', '1s', '--log-level', 'debug'];
      const { tripgate, send, outcome } = await receiver(t, io, service.url, ...limit);
      const delivery = send({});
      await tripgate.untilLogged(/ConnectionFailed.*refused/, 3);
      await service.up();
      assert.equal(await outcome(delivery), 'accepted');
      assert.deepEqual(service.calls.map((call) => call.attempt), [1, 2]);
      await stopCleanly(tripgate);
    });

    test('lets a running call finish when stopped, but not for ever', async (t) => {
      for (const answers of [true, false]) {
        let answer;
        const service = await httpService(t, () => new Promise((resolve) => (answer = resolve)));
        const limit = ['--stop-timeout', answers ? '1m' : '100ms'];
        const { tripgate, send } = await receiver(t, io, service.url, ...limit);
        const delivery = send({});
        await tripgate.until(() => answer, 'it called');
        tripgate.signal('SIGTERM');
        if (answers) answer(200);
        else await tripgate.untilLogged(/--stop-timeout is over, with 1 handler/);
        await tripgate.exited();
        assert.equal(delivery.remote_state?.constructor.composite_type === 'accepted', answers);
      }
    });

    test('speaks over a Unix socket', async (t) => {
      const socket = join(tempDir(), 'app.sock');
      const paths = [];
      const server = http.createServer((request, response) => {
        paths.push(request.url);
        response.end();
      });
      await listen(t, server, socket);
      const { tripgate, settle } = await receiver(t, io, `unix:${socket}:/orders?v=2`);
      assert.equal(await settle({}), 'accepted');
      assert.deepEqual(paths, ['/orders?v=2']);
      await stopCleanly(tripgate);
    });

    test('speaks HTTPS, and takes any failed handshake for unavailable', async (t) => {
      const secure = async ({ key, cert }) => {
        const options = { key, cert, ca: keys.ca.cert, requestCert: true };
        const server = https.createServer(options, (_, response) => response.end());
        return `https://${await listen(t, server)}`;
      };
      const url = await secure(keys.server);
      const trust = ['--handler-ca-file', keys.ca.certFile];
      const { certFile, keyFile } = keys.client;
      const identity = ['--handler-cert-file', certFile, '--handler-key-file', keyFile];
      const good = await receiver(t, io, url, ...trust, ...identity);
      assert.equal(await good.settle({ body: 'x'.repeat(1_000_000) }), 'accepted');
      await stopCleanly(good.tripgate);

      const silent = `https://${await listen(t, net.createServer())}`;
      for (const [cause, ...handler] of [
        [/certificate/, url, ...identity],
        [/mismatch/, await secure(keys.misnamed), ...trust, ...identity],
        [/certificate required/, url, ...trust],
        [/timed out while connecting/, silent, '--handler-timeout', '50ms'],
      ]) {
        const { tripgate, send } = await receiver(t, io, ...handler, '--log-level', 'debug');
        const delivery = send({});
        assert.match((await tripgate.untilLogged(/ConnectionFailed/, 3)).message, cause);
        assert.equal(delivery.remote_state, undefined);
        await stopCleanly(tripgate);
      }
    });
  });
}
