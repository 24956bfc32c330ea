import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import net from 'node:net';

const HOST = '127.0.0.1';

/**
 * A port that nothing listens on, for where port 0 will not do. It lies below the range that the
 * kernel hands out, so no connection or other listener on port 0 can take it meanwhile. Nor can
 * another test: an abstract socket of its name reserves it until this process ends.
 */
export async function freePort() {
  const ephemeral = parseInt(readFileSync('/proc/sys/net/ipv4/ip_local_port_range', 'utf8'), 10);
  for (let tries = 1; ; tries++) {
    const port = randomInt(10_000, Math.max(ephemeral, 20_000));
    try {
      await once(net.createServer().listen(`\0tripgate-test-port-${port}`).unref(), 'listening');
      const server = net.createServer().listen(port, HOST);
      await once(server, 'listening');
      await once(server.close(), 'close');
      return port;
    } catch (error) {
      if (error.code !== 'EADDRINUSE' || tries === 100) throw error;
    }
  }
}

/** A server that can go away, so that connections are refused, and come back on the same port. */
async function listener(t, server) {
  const port = await freePort();
  const sockets = new Set();
  server.on('connection', (socket) => {
    self.connections++;
    sockets.add(socket.on('close', () => sockets.delete(socket)));
  });
  const self = {
    port,
    connections: 0,
    open: () => sockets.size,
    cut: () => sockets.forEach((socket) => socket.destroy()),
    up: () => once(server.listen(port, HOST), 'listening'),
    down() {
      server.close();
      self.cut();
    },
  };
  t.after(() => self.down());
  await self.up();
  return self;
}

/**
 * An HTTP service: {url, port, calls, respond, up(), down(), cut()}. Each call is recorded as
 * {id, attempt, path, headers, body, status}. `respond(call)`, which may be async and be replaced at
 * any time, returns a status or {status, headers, body}. Give `tls` {key, cert} for HTTPS.
 */
export async function httpService(t, respond = () => 200, { tls } = {}) {
  const serve = (request, response) => {
    const chunks = [];
    request.on('data', (chunk) => chunks.push(chunk));
    request.on('end', async () => {
      const call = {
        id: request.headers['tripgate-message-id'],
        attempt: Number(request.headers['tripgate-attempt']),
        path: request.url,
        headers: request.headers,
        body: Buffer.concat(chunks),
      };
      service.calls.push(call);
      const reply = await service.respond(call);
      call.status = reply.status ?? reply;
      response.writeHead(call.status, reply.headers).end(reply.body);
    });
  };
  const server = tls ? https.createServer(tls, serve) : http.createServer(serve);
  const service = Object.assign(await listener(t, server), { calls: [], respond });
  service.url = `${tls ? 'https' : 'http'}://${HOST}:${service.port}`;
  return service;
}

/** Joins a connection to a new one to a local port. */
export function passOn(near, targetPort) {
  const far = net.connect({ port: targetPort, host: HOST, noDelay: true });
  for (const [from, to] of [[near, far], [far, near]]) {
    from.on('error', () => {}).on('close', () => to.destroySoon()).pipe(to);
  }
}

/** Passes connections on to a local port: {port, connections, open(), up(), down(), cut()}. */
export function tcpRelay(t, targetPort) {
  return listener(t, net.createServer({ noDelay: true }, (near) => passOn(near, targetPort)));
}
