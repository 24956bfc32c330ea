// The brokers that the crash tests run against, behind one interface. fill(t, count) makes a queue
// of messages 0 to count - 1, and returns:
// - `port`, and `flags(port)`, which lead a receiver to that queue through another port;
// - `settled()`, which waits until the queue is empty, fails on a dead letter, and returns the
//   highest delivery count if the broker tells it.
// With `patient`, the bundled broker does not hang up on a silent client.
import assert from 'node:assert/strict';

import { loadgen } from '../harness/loadgen.mjs';

export const words = (text) => text.trim().split(/\s+/);
export const SESSIONS = 20;
/** How long a broker waits for a silent client, roughly. */
export const IDLE_SECONDS = 2;
/**
 * A broker charges a delivery for each message that a dead receiver held, whoever wrote it. At the
 * usual limit of 10 these tests would measure that, so the limit is out of their reach.
 */
const DELIVERY_LIMIT = 1000;

function bundled(entity, mode, traits) {
  const kind = {
    ...traits,
    brokerFlags: words(`${entity} ${traits.locks ? '--lock-duration 2s' : ''}
      --max-delivery-count ${DELIVERY_LIMIT} --progress off --linger 5m`),
    receiverFlags: (address) => words(`--source work ${mode} ${address}`),
    async fill(t, count, patient) {
      const flags = [...kind.brokerFlags, '--count', count];
      if (!patient) flags.push('--idle-timeout', `${IDLE_SECONDS / 2}s`);
      const broker = await loadgen(t, 'load', flags);
      return {
        broker,
        port: broker.port,
        flags: (port) => kind.receiverFlags(broker.address.replace(`:${broker.port}`, `:${port}`)),
        async settled() {
          const result = await broker.result();
          assert(result.balanced && result.completed === count, JSON.stringify(result));
          return result.max_delivery_count;
        },
      };
    },
  };
  return kind;
}

export const bundledBrokers = {
  plain: bundled('--plain --queue work', '--dead-letter reject --url', {}),
  'Service Bus queue': bundled('--queue work', '--connection-string', { locks: true }),
  'Service Bus sessions': bundled(
    `--session-queue work --sessions ${SESSIONS}`,
    '--sessions --connection-string',
    { locks: true, ordered: true },
  ),
};

export const quorumQueues = (rabbit) => ({
  async fill(t, count) {
    const { source, dead } = await rabbit.queue(DELIVERY_LIMIT);
    const message = (_, n) => ({ message_id: `m-${n}`, durable: true, body: 'x'.repeat(1024) });
    await rabbit.publish(source, Array.from({ length: count }, message));
    await rabbit.untilHolding(source, count); // or an old reading could pass for an empty queue
    return {
      port: rabbit.port,
      flags: (port) =>
        words(`--source ${source} --dead-letter reject --url amqp://guest:guest@127.0.0.1:${port}`),
      async settled() {
        await rabbit.untilHolding(source, 0);
        assert(await rabbit.isEmpty(dead), 'a message was dead-lettered');
      },
    };
  },
});
