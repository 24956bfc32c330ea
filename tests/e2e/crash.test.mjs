// Real processes in real trouble: whatever happens, every message is handled and none is
// dead-lettered. TRIPGATE_CRASH=long gives the long form; see docs/testing.md.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { closeSync, readlinkSync } from 'node:fs';
import net from 'node:net';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';

import { bundledBrokers, IDLE_SECONDS, quorumQueues, words } from './crash/brokers.mjs';
import { Figures } from './crash/figures.mjs';
import { namespace, withoutNamespaces } from './crash/namespace.mjs';
import { messagesFor, scene } from './crash/scene.mjs';
import { soak, SOAK_MESSAGES } from './crash/soak.mjs';
import { binary, fullPipe, httpService, skipUnless, start, waitFor } from './harness/index.mjs';
import { loadgen } from './harness/loadgen.mjs';
import { rabbitMq, withoutRabbitMq } from './harness/rabbitmq.mjs';
import { ioSkips } from './harness/rhea.mjs';

const size = process.env.TRIPGATE_CRASH || 'short';
assert(['short', 'long'].includes(size), `TRIPGATE_CRASH is short or long, not ${size}`);
const long = size === 'long';
const KILLS = long ? 200 : 5;
const RESTARTS = long ? ['SIGKILL', 'SIGTERM', 'SIGKILL'] : ['SIGKILL'];
const KILLING = `${KILLS} times kill -9`;
const figures = new Figures([...Object.keys(bundledBrokers), 'RabbitMQ 4.2', 'RabbitMQ 3.10']);

/** Gives the receiver plenty to log: failed calls, an open circuit and a lost connection. */
async function makeNoise(s) {
  await s.strike(() => (s.status = 503));
  const calls = s.service.calls.length;
  await s.receiver.until(() => s.service.calls.length > calls + 10);
  s.relay.cut();
  s.status = 200;
}

const limitDescriptors = ({ pid }, soft) =>
  execFileSync('prlimit', [`--pid=${pid}`, `--nofile=${soft}:`]);

/** Each gets a scene with room for `faults` strikes, which is balanced afterwards. */
const cases = {
  [KILLING]: {
    faults: KILLS,
    async play(s) {
      for (let kills = 0; kills < KILLS; kills++) {
        const victim = s.receive();
        await s.strike(() => s.kill(victim));
      }
      s.receive();
    },
  },

  'a cut connection, then a refused port': {
    faults: 2,
    async play(s) {
      const receiver = s.receive();
      await s.strike(() => s.relay.cut());
      await s.strike(() => s.relay.down());
      await receiver.untilLogged(/Connection refused/);
      await s.relay.up();
      // The bundled broker leaves with its last client, and the stop would wait for it in vain.
      await receiver.until(() => s.relay.open() === 2, 'both cores were back');
    },
  },

  'a black-holed network': {
    faults: 1,
    skip: withoutNamespaces,
    async play(s) {
      const network = namespace(s.t);
      const receiver = s.receive({
        via: network.via,
        brokerPort: await network.door(s.queue.port),
        port: await network.door(s.service.port),
        flags: `--idle-timeout ${IDLE_SECONDS}s --broker-timeout 2s`,
      });
      await s.strike(network.swallow);
      await receiver.untilLogged(/no connection was made/);
      network.heal();
    },
  },

  'SIGSTOP past the idle timeout': {
    faults: 1,
    async play(s) {
      const receiver = s.receive({ flags: `--idle-timeout ${IDLE_SECONDS}s` });
      await s.strike(() => receiver.signal('SIGSTOP'));
      await waitFor(() => s.relay.open() === 0, 'the broker to hang up');
      receiver.signal('SIGCONT');
      await receiver.untilLogged('connection_lost');
    },
  },

  'SIGSTOP past lock expiry, while another receiver takes over': {
    faults: 2,
    applies: (kind) => kind.locks,
    patient: true,
    async play(s) {
      const sleeper = s.receive();
      await s.strike(() => sleeper.signal('SIGSTOP'));
      await waitFor(async () => (await s.queue.broker.entity('work')).locked === 0, 'lock expiry');
      s.receive();
      await s.strike(() => sleeper.signal('SIGCONT'));
      await sleeper.untilLogged('lock_lost');
    },
  },

  'a log pipe that is never read': {
    faults: 1,
    async play(s) {
      const { reader, via } = fullPipe();
      s.t.after(() => closeSync(reader));
      s.receive({ via });
      await makeNoise(s);
    },
  },

  'a log pipe that is read late, then closed': {
    faults: 2,
    applies: (kind) => long || kind === bundledBrokers.plain,
    async play(s) {
      const { reader, via } = fullPipe();
      s.receive({ via });
      await makeNoise(s);
      let log = '';
      const pipe = new net.Socket({ fd: reader, writable: false });
      pipe.on('data', (text) => (log += text));
      await s.receiver.until(() => log.includes('"started"') && log.includes('"connection_lost"'));
      pipe.destroy();
      await makeNoise(s);
    },
  },

  'no standard descriptors': {
    faults: 1,
    applies: (kind) => kind === bundledBrokers.plain,
    async play(s) {
      const { pid } = s.receive({ via: ['sh', '-c', 'exec "$@" <&- >&- 2>&-', 'sh'] });
      await makeNoise(s);
      for (const fd of [0, 1, 2]) assert.equal(readlinkSync(`/proc/${pid}/fd/${fd}`), '/');
    },
  },

  'no descriptors left': {
    faults: 1,
    async play(s) {
      const receiver = s.receive();
      await s.strike(() => {
        limitDescriptors(receiver, 3);
        s.service.cut();
      });
      await receiver.untilLogged(/Too many open files/);
      s.relay.cut();
      await receiver.untilLogged(/^Cannot connect to .*Too many open files/);
      limitDescriptors(receiver, 256);
    },
  },
};

/** Runs `body(t, io)` on each backend at once. */
const onBackends = (t, name, skip, body) =>
  Promise.all(
    Object.entries(ioSkips).map(([io, blocked]) =>
      t.test(`${name}, on ${io}`, { skip: skip || blocked }, (each) => body(each, io)),
    ),
  );

const playAll = (t, broker, kind) =>
  Promise.all(
    Object.entries(cases)
      .filter(([, { applies }]) => !applies || applies(kind))
      .map(([name, { skip, play, ...needs }]) =>
        onBackends(t, name, skip, async (each, io) => {
          const s = await scene(each, kind, io, needs);
          await play(s);
          const result = await s.balance();
          if (name === KILLING) figures.noteKills(broker, io, result);
        }),
      ),
  );

/** The server goes down once a receiver on each backend is in the middle of its queue. */
async function restarts(t, rabbit) {
  const scenes = [];
  for (const [io, blocked] of Object.entries(ioSkips)) {
    if (!blocked) scenes.push(await scene(t, quorumQueues(rabbit), io, { faults: RESTARTS.length }));
  }
  scenes.forEach((s) => s.receive());
  for (const signal of RESTARTS) {
    await Promise.all(scenes.map((s) => s.strike(() => {})));
    await rabbit.restart(signal);
  }
  await Promise.all(scenes.map((s) => s.balance()));
  for (const { receiver } of scenes) assert(receiver.logged('connection_lost').length > 0);
}

async function againstRabbitMq(t, name, rabbit) {
  await playAll(t, name, quorumQueues(rabbit));
  await t.test(`a restart by ${RESTARTS.join(', ')}`, (each) => restarts(each, rabbit));
}

test('a low limit on descriptors', { concurrency: true }, async (t) => {
  const receive = (each, limits, broker, handler) => {
    const flags = `--url ${broker.address} --source load --dead-letter reject --concurrency 100`;
    const command = [`--nofile=${limits}`, binary('tripgate'), 'run', ...words(flags), ...handler];
    return start(each, '/usr/bin/env', ['prlimit', ...command]);
  };
  const worker = `worker:while read -r a; do head -c 16 >/dev/null; echo $((n += 1)) complete >&3; done`;
  const handlers = {
    http: async (each) => ['--handler', (await httpService(each, () => sleep(200, 200))).url],
    exec: () => ['--handler', 'exec:sleep 0.2'],
    worker: () => ['--handler', worker, '--workers', 20],
  };
  const check = async (each, makeHandler) => {
    const broker = await loadgen(each, 'load', words('--plain --count 100 --size 16 --linger 5m'));
    const handler = await makeHandler(each);
    const refused = receive(each, '64:64', broker, handler);
    assert.equal(await refused.exited(), 2);
    assert.match(refused.stderr, /--concurrency 100 needs \d+ open files, and the limit is 64/);

    const receiver = receive(each, '64:1024', broker, handler);
    assert.equal((await broker.result()).completed, 100);
    assert.equal(await receiver.stop(), 0);
    assert.doesNotMatch(receiver.stderr, /Too many open files/);
  };
  await Promise.all(
    Object.entries(handlers).map(([name, makeHandler]) =>
      t.test(`is raised or refused, for ${name}`, (each) => check(each, makeHandler)),
    ),
  );
});

test('crashes', { concurrency: true }, async (t) => {
  const group = (name, skip, body) => t.test(name, { skip, concurrency: true }, body);
  const skips = { '4.2': withoutRabbitMq };
  if (long) skips['3.10'] = skipUnless(process.env.TRIPGATE_RABBITMQ_3, 'no RabbitMQ 3.10');
  const servers = Object.entries(skips).map(([version, skip]) => ({
    name: `RabbitMQ ${version}`,
    skip,
    started: skip || rabbitMq(t, version, { heartbeat: IDLE_SECONDS }),
  }));
  // The long form's load would starve a server that is starting.
  if (long) await Promise.allSettled(servers.map(({ started }) => started));

  const groups = servers.map(({ name, skip, started }) =>
    group(name, skip, async (each) => againstRabbitMq(each, name, await started)),
  );
  for (const [name, kind] of Object.entries(bundledBrokers)) {
    groups.push(group(name, false, (each) => playAll(each, name, kind)));
    const soakOn = (each, io) => soak(each, io, kind, (result) => figures.noteSoak(name, io, result));
    if (long) groups.push(onBackends(t, `soak: ${name}`, false, soakOn));
  }
  await Promise.all(groups);
  if (long) {
    const messages = (count) => `${count.toLocaleString('en-US')} messages`;
    console.log(figures.killTable(`${KILLS} kills in ${messages(messagesFor(KILLS))}`));
    console.log(figures.soakTable(`Soak of ${messages(SOAK_MESSAGES)}`));
  }
});
