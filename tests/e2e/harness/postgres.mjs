// A private PostgreSQL on loopback, which a test can stop and start again.
import assert from 'node:assert/strict';
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

import { freePort } from './network.mjs';
import { run, start } from './process.mjs';
import { skipUnless } from './support.mjs';

const DEBIAN = '/usr/lib/postgresql';
const NOBODY = 65534;
const PASSWORD = 'hunter2@/secret';

const installed = existsSync(DEBIAN) ? readdirSync(DEBIAN).map((v) => join(DEBIAN, v, 'bin')) : [];
const programs =
  process.env.TRIPGATE_POSTGRES ?? installed.findLast((bin) => existsSync(join(bin, 'initdb')));

/** The `skip` option for tests that use it. */
export const withoutPostgres = skipUnless(
  programs,
  'no PostgreSQL: install the postgresql package, or set TRIPGATE_POSTGRES to its bin folder',
);

/** The server refuses to run as root. */
function unprivileged(name, ...args) {
  const program = join(programs, name);
  if (process.getuid() !== 0) return [program, args];
  const user = [`--reuid=${NOBODY}`, `--regid=${NOBODY}`, '--clear-groups', '--pdeathsig=QUIT'];
  return ['/usr/bin/setpriv', [...user, program, ...args]];
}

/** Starts a server for the length of the test: {port, url(), sql(), database(), secure(), up(), down()}. */
export async function postgres(t) {
  const home = mkdtempSync(join(tmpdir(), 'tripgate-postgres-'));
  const options = { cwd: home, env: { LC_ALL: 'C' } };
  const port = await freePort();
  let server;
  let databases = 0;
  t.after(async () => {
    await server?.stop('SIGQUIT');
    rmSync(home, { recursive: true, force: true });
  });
  if (process.getuid() === 0) chownSync(home, NOBODY, NOBODY);
  writeFileSync(join(home, 'password'), PASSWORD, { mode: 0o644 });
  const flags = ['-D', 'data', '-U', 'owner', '--pwfile=password', '-A', 'scram-sha-256', '-N'];
  const made = await run(t, ...unprivileged('initdb', ...flags, '-E', 'UTF8'), options);
  assert.equal(made.status, 0, made.tail);

  const self = {
    port,
    url: (database, { password = PASSWORD, via = port } = {}) =>
      `postgresql://owner:${encodeURIComponent(password)}@127.0.0.1:${via}/${database}`,
    async sql(database, input) {
      const args = ['-XqAt', '-v', 'ON_ERROR_STOP=1', self.url(database)];
      const psql = await run(t, join(programs, 'psql'), args, { input });
      assert.equal(psql.status, 0, psql.tail);
      return psql.stdout.trim();
    },
    async database() {
      const name = `test_${++databases}`;
      await self.sql('postgres', `CREATE DATABASE ${name}`);
      return name;
    },
    /** Has it speak TLS, with a certificate from certificates(). */
    async secure({ cert, key }) {
      for (const [name, contents] of [['server.crt', cert], ['server.key', key]]) {
        writeFileSync(join(home, 'data', name), contents, { mode: 0o600 });
        if (process.getuid() === 0) chownSync(join(home, 'data', name), NOBODY, NOBODY);
      }
      await self.sql('postgres', 'ALTER SYSTEM SET ssl = on');
      await self.down();
      await self.up();
    },
    async up() {
      const listen = ['-D', 'data', '-h', '127.0.0.1', '-p', port, '-k', ''];
      const settings = ['-c', 'shared_buffers=16MB', '-c', 'fsync=off'];
      server = start(t, ...unprivileged('postgres', ...listen, ...settings), options);
      await server.until(() => server.stderr.includes('ready to accept connections'), 'start-up');
    },
    /** As in a crash: with no checkpoint, and no goodbye to its clients. */
    down: () => server.stop('SIGQUIT'),
  };
  await self.up();
  return self;
}
