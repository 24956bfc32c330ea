// A Kubernetes control plane on loopback: etcd, the API server, and the controllers that turn a
// Deployment into pods. It has no node and no cloud provider, so its pods stay pending.
import assert from 'node:assert/strict';
import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { join } from 'node:path';

import { saved } from '../e2e/harness/chart.mjs';
import { freePort, run, start, tempDir } from '../e2e/harness/index.mjs';

const PATIENCE_MS = 300_000;
const program = (name) => join(process.env.TRIPGATE_KUBERNETES, 'bin', name);

async function startEtcd(t) {
  const [clients, peers] = [`http://127.0.0.1:${await freePort()}`, `http://127.0.0.1:${await freePort()}`];
  start(t, program('etcd'), [
    `--data-dir=${tempDir()}`, '--unsafe-no-fsync', `--listen-client-urls=${clients}`,
    `--advertise-client-urls=${clients}`, `--listen-peer-urls=${peers}`,
    `--initial-advertise-peer-urls=${peers}`, `--initial-cluster=default=${peers}`,
  ]);
  return clients;
}

/**
 * Returns:
 * - `kubeconfig`, the path of an administrator's;
 * - `kubectl(...words)`, which must succeed, and gives what was printed;
 * - `create(object)`, which gives the object as the API server returns it;
 * - `until(kind, condition)`, which waits for such an object and gives it.
 */
export async function cluster(t) {
  const [port, token, folder] = [await freePort(), randomUUID(), tempDir()];
  const { privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
  const key = saved('key.pem', privateKey.export({ type: 'pkcs1', format: 'pem' }));
  const server = start(t, program('kube-apiserver'), [
    `--etcd-servers=${await startEtcd(t)}`, `--secure-port=${port}`, `--cert-dir=${folder}`,
    '--bind-address=127.0.0.1', '--advertise-address=127.0.0.1', '--endpoint-reconciler-type=none',
    '--service-cluster-ip-range=192.0.2.0/24', '--authorization-mode=RBAC',
    `--token-auth-file=${saved('tokens.csv', `${token},admin,admin,system:masters\n`)}`,
    `--service-account-issuer=https://127.0.0.1:${port}`,
    `--service-account-key-file=${key}`, `--service-account-signing-key-file=${key}`,
  ]);
  const address = { server: `https://127.0.0.1:${port}`, 'certificate-authority': join(folder, 'apiserver.crt') };
  const kubeconfig = saved('kubeconfig', JSON.stringify({
    clusters: [{ name: 'test', cluster: address }],
    users: [{ name: 'test', user: { token } }],
    contexts: [{ name: 'test', context: { cluster: 'test', user: 'test' } }],
    'current-context': 'test',
  }));

  const attempt = (words) =>
    run(t, program('kubectl'), [`--kubeconfig=${kubeconfig}`, `--cache-dir=${folder}/cache`, ...words]);
  async function kubectl(...words) {
    const result = await attempt(words);
    assert.equal(result.status, 0, result.tail);
    return result.stdout;
  }
  await server.until(() => server.stderr.includes('Serving securely'), 'it listened', PATIENCE_MS);
  await server.until(async () => (await attempt(['get', '--raw=/readyz'])).status === 0, 'it was ready', PATIENCE_MS);
  const controllers = start(t, program('kube-controller-manager'), [
    `--kubeconfig=${kubeconfig}`, '--secure-port=0', '--leader-elect=false',
    '--controllers=deployment,replicaset', `--flex-volume-plugin-dir=${folder}/plugins`,
  ]);

  const list = async (kind) => JSON.parse(await kubectl('get', kind, '--output=json')).items;
  return {
    kubeconfig,
    kubectl,
    create: async (object) =>
      JSON.parse(await kubectl('create', '--output=json', '-f', saved('object.json', JSON.stringify(object)))),
    until: (kind, condition) =>
      controllers.until(async () => (await list(kind)).find(condition), `${kind}: ${condition}`, PATIENCE_MS),
  };
}
