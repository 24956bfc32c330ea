// A private RabbitMQ, and rhea to fill and empty its queues.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { rmSync, writeFileSync } from 'node:fs';
import http from 'node:http';
import net from 'node:net';
import { join } from 'node:path';
import { text as readText } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';

import rhea from 'rhea';

import { certificates } from './certificates.mjs';
import { freePort } from './network.mjs';
import { start } from './process.mjs';
import { skipUnless, tempDir, waitFor } from './support.mjs';

const HOST = '127.0.0.1';
/** How long either side may keep the other waiting on a loaded machine. */
const PATIENCE_MS = 90_000;
const VERSIONS = {
  '4.2': {
    prefix: process.env.TRIPGATE_RABBITMQ,
    plugins: 'rabbitmq_management,rabbitmq_auth_mechanism_ssl',
    queues: '/queues',
  },
  '3.10': {
    prefix: process.env.TRIPGATE_RABBITMQ_3,
    plugins: 'rabbitmq_management,rabbitmq_amqp1_0',
    queues: '/amq/queue',
  },
};

/** The `skip` option for tests that use it. */
export const withoutRabbitMq = skipUnless(
  VERSIONS['4.2'].prefix,
  'no RabbitMQ 4.2: put micromamba on the PATH, or set TRIPGATE_RABBITMQ',
);

/** Whether the event comes within the time. */
const comes = (emitter, event, timeoutMs) =>
  Promise.race([once(emitter, event).then(() => true), sleep(timeoutMs, false, { ref: false })]);

async function isListening(port) {
  const socket = net.connect(port, HOST);
  const connected = await once(socket, 'connect').then(() => true, () => false);
  socket.destroy();
  return connected;
}

/** A loaded machine can stretch a start to minutes, so only a long silence counts as a failure. */
async function untilStarted(server) {
  while (!server.stdout.includes('Server startup complete')) {
    const { length } = server.stdout;
    await server.until(() => server.stdout.length > length, 'start-up', PATIENCE_MS);
  }
}

/** Returns a function that starts the server, each time on the same data and ports. */
async function install(t, { prefix, plugins }, settings) {
  const home = tempDir();
  const file = (name, text) => {
    writeFileSync(join(home, name), text);
    return join(home, name);
  };
  const lines = Object.entries(settings).map(([key, value]) => `${key} = ${value}\n`);
  const env = {
    PATH: `${prefix}/bin:${process.env.PATH}`,
    HOME: home,
    LANG: 'C.UTF-8',
    ERL_EPMD_ADDRESS: HOST,
    ERL_EPMD_PORT: await freePort(),
    RABBITMQ_NODENAME: 'test@localhost',
    RABBITMQ_DIST_PORT: await freePort(),
    RABBITMQ_CONF_ENV_FILE: file('env.conf', ''),
    RABBITMQ_CONFIG_FILE: file('rabbitmq.conf', lines.join('')),
    RABBITMQ_ENABLED_PLUGINS_FILE: file('plugins', `[${plugins}].`),
    RABBITMQ_MNESIA_BASE: join(home, 'data'),
    RABBITMQ_LOG_BASE: join(home, 'log'),
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS:
      '-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} ' +
      '-rabbit quorum_tick_interval 1000', // how often a queue's depth is published
    RUNNING_UNDER_SYSTEMD: 'true', // makes the script become the server, so its pid is ours to end
  };
  start(t, join(prefix, 'bin/epmd'), [], { env });
  await waitFor(() => isListening(env.ERL_EPMD_PORT), 'epmd, which the server must register with');
  const script = join(prefix, 'lib/rabbitmq/sbin/rabbitmq-server');
  let hasRun = false;
  return async () => {
    // 3.10 can stop for good while it loads its feature flags.
    for (let tries = 1; ; tries++) {
      const server = start(t, script, [], { env, cwd: home });
      try {
        await untilStarted(server);
        hasRun = true;
        return server;
      } catch (error) {
        if (tries === 3) throw error;
        t.diagnostic(`RabbitMQ is started again: ${error.message.split('\n')[0]}`);
        await server.stop('SIGKILL');
        // A first start that was cut short may have left half a database.
        if (!hasRun) rmSync(env.RABBITMQ_MNESIA_BASE, { recursive: true, force: true });
      }
    }
  };
}

class RabbitMq {
  #queues = 0;

  constructor(fields) {
    Object.assign(this, fields);
    this.url = `amqp://guest:guest@${HOST}:${this.port}`;
    this.tlsUrl = `amqps://guest:guest@localhost:${this.tlsPort}`;
  }

  /** Not by fetch(), which never returns if its first connection is closed before it has been used. */
  async api(method, path, body) {
    const request = http.request(`http://${HOST}:${this.httpPort}/api/${path}`, {
      method,
      auth: 'guest:guest',
      headers: { 'content-type': 'application/json' },
      agent: false,
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    const [reply] = await once(request.end(JSON.stringify(body)), 'response');
    const text = await readText(reply);
    assert(reply.statusCode < 300, text);
    return text && JSON.parse(text);
  }

  #manage(method, path, body) {
    return this.api(method, `queues/%2F/${path}`, body);
  }

  async #declare(name, settings) {
    await this.#manage('PUT', name, { durable: true, arguments: settings });
    return `${this.queues}/${name}`;
  }

  /** Ends the server with a signal, and starts it again. */
  async restart(signal) {
    await this.server.stop(signal);
    this.server = await this.launch();
  }

  /** A new quorum queue, as the addresses {source, dead}. */
  async queue(deliveryLimit = 10) {
    const name = `work-${++this.#queues}`;
    const dead = await this.#declare(`${name}-dead`, {});
    const source = await this.#declare(name, {
      'x-queue-type': 'quorum',
      'x-delivery-limit': deliveryLimit,
      'x-dead-letter-exchange': '',
      'x-dead-letter-routing-key': `${name}-dead`,
    });
    return { source, dead };
  }

  /** A new quorum queue with no settings, so with no dead-letter exchange, as {source}. */
  async defaultQueue() {
    return { source: await this.#declare(`work-${++this.#queues}`, { 'x-queue-type': 'quorum' }) };
  }

  /** A new queue with these settings, whose name may need escaping. Returns its address. */
  declare(name, settings = {}) {
    return this.#declare(encodeURIComponent(name), settings);
  }

  async queueNames() {
    return (await this.#manage('GET', '')).map(({ name }) => name);
  }

  /** How many messages a queue held a moment ago; undefined while it is new. */
  async depth(address) {
    return (await this.#manage('GET', address.split('/').pop())).messages;
  }

  /** Waits for a queue to hold `count` messages, without reading them. */
  untilHolding(address, count) {
    const holds = async () => (await this.depth(address)) === count;
    return waitFor(holds, `${count} messages on ${address}`);
  }

  /** Whether a queue has no message to give, asked without AMQP 1.0. If it has one, that message is removed. */
  async isEmpty(address) {
    const request = { count: 1, ackmode: 'ack_requeue_false', encoding: 'base64' };
    return (await this.#manage('POST', `${address.split('/').pop()}/get`, request)).length === 0;
  }

  async #connected(use) {
    const connection = rhea.create_container().connect({
      host: HOST,
      port: this.port,
      username: 'guest',
      password: 'guest',
      reconnect: false,
    });
    connection.on('disconnected', () => {});
    try {
      return await use(connection);
    } finally {
      connection.close();
      await comes(connection, 'connection_close', 5000);
    }
  }

  /** Sends rhea messages, or Buffers that are already encoded, and waits until all are accepted. */
  publish(address, messages) {
    return this.#connected(async (connection) => {
      const sender = connection.open_sender(address);
      let sent = 0;
      let accepted = 0;
      sender.on('accepted', () => accepted++);
      sender.on('sendable', () => {
        for (; sent < messages.length && sender.sendable(); sent++) {
          const encoded = Buffer.isBuffer(messages[sent]);
          sender.send(messages[sent], undefined, encoded ? 0 : undefined);
        }
      });
      await waitFor(() => accepted === messages.length, `${address} to accept everything`);
    });
  }

  /** Sends a text to a queue as an AMQP 0-9-1 publisher would, through amq.direct. */
  async publishClassic(address, key, properties, payload) {
    const binding = `../../bindings/%2F/e/amq.direct/q/${address.split('/').pop()}`;
    await this.#manage('POST', binding, { routing_key: key });
    const message = { routing_key: key, properties, payload, payload_encoding: 'string' };
    assert((await this.#manage('POST', '../../exchanges/%2F/amq.direct/publish', message)).routed);
  }

  /** Removes and returns all that the queue holds, once that is at least `least` messages. */
  take(address, least = 0) {
    return this.#connected(async (connection) => {
      const messages = [];
      const receiver = connection.open_receiver({ source: address, credit_window: 0 });
      receiver.on('message', ({ message }) => messages.push(message));
      assert(await comes(receiver, 'receiver_open', 30_000), `${address} did not attach`);
      const drain = async () => {
        const before = messages.length;
        receiver.drain = true;
        receiver.add_credit(500);
        const drained = await comes(receiver, 'receiver_drained', 5000);
        return drained && messages.length === before && messages.length >= least;
      };
      await waitFor(drain, () => `${least} messages on ${address}, not ${messages.length}`);
      return messages;
    });
  }
}

/** Starts a server for the length of the test. Its TLS port demands a client certificate from `tls`. */
export async function rabbitMq(t, version = '4.2', settings = {}) {
  const tls = certificates();
  const [port, tlsPort, httpPort] = [await freePort(), await freePort(), await freePort()];
  const launch = await install(t, VERSIONS[version], {
    'listeners.tcp.1': `${HOST}:${port}`,
    'listeners.ssl.1': `${HOST}:${tlsPort}`,
    'ssl_options.cacertfile': tls.ca.certFile,
    'ssl_options.certfile': tls.server.certFile,
    'ssl_options.keyfile': tls.server.keyFile,
    'ssl_options.verify': 'verify_peer',
    'ssl_options.fail_if_no_peer_cert': true,
    'management.tcp.ip': HOST,
    'management.tcp.port': httpPort,
    'management.tcp.request_timeout': PATIENCE_MS,
    handshake_timeout: PATIENCE_MS,
    collect_statistics_interval: 1000,
    'management.sample_retention_policies.global.minute': 1,
    'management.sample_retention_policies.basic.minute': 1,
    'management.sample_retention_policies.detailed.10': 1,
    'log.console': true,
    'log.file': false,
    ...settings,
  });
  const { queues } = VERSIONS[version];
  return new RabbitMq({ port, tlsPort, httpPort, tls, queues, launch, server: await launch() });
}
