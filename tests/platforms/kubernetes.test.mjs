// The chart on a real API server, and the pod that its controllers make, run by podman on the
// host's network. The test stands in for the kubelet, Entra's webhook and Entra's token endpoint.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { createHmac, randomUUID } from 'node:crypto';
import { chmodSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { CHART, EVERYTHING, EXAMPLES, helm, saved } from '../e2e/harness/chart.mjs';
import { freePort, httpService, tempDir, waitFor } from '../e2e/harness/index.mjs';
import { loadgen } from '../e2e/harness/loadgen.mjs';
import { request } from '../e2e/harness/operations.mjs';
import { cluster } from './cluster.mjs';

const IMAGE = { repository: 'localhost/tripgate', tag: 'platforms', pullPolicy: 'Never' };
const AUDIENCE = 'api://AzureADTokenExchange';
const JWT_SECRET = 'what-the-broker-trusts';
const COUNT = 1000;

// `kube play` has no flag for these. podman's default limits are higher than some machines allow.
const CONTAINERS_CONF = saved('containers.conf', `
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[engine]
runtime = "runc"
`);
const podman = (...words) =>
  execFileSync('podman', words, { encoding: 'utf8', env: { ...process.env, CONTAINERS_CONF } }).trim();

/** Lets the API server store objects of an operator's kind. It checks only their metadata. */
function definitionOf(group, version, kind) {
  const plural = `${kind.toLowerCase()}s`;
  const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
  return {
    apiVersion: 'apiextensions.k8s.io/v1',
    kind: 'CustomResourceDefinition',
    metadata: { name: `${plural}.${group}` },
    spec: {
      group, scope: 'Namespaced', names: { kind, plural }, versions: [{ name: version, served: true, storage: true, schema }],
    },
  };
}

/** Installs or upgrades the release `orders`, and returns a pod of the new revision. */
async function install(t, kubernetes, values) {
  const podAnnotations = { revision: randomUUID() };
  const words = ['upgrade', '--install', 'orders', CHART, '--kubeconfig', kubernetes.kubeconfig];
  const result = await helm(t, words, { ...values, podAnnotations });
  assert.equal(result.status, 0, result.tail);
  return kubernetes.until('pods', ({ metadata }) => metadata.annotations.revision === podAnnotations.revision);
}

/** No pod ever becomes ready here, so a rollout would wait for the old ones for ever. */
const dropDeployment = (kubernetes) => kubernetes.kubectl('delete', 'deployment', 'orders-tripgate');

/** Gives a Service Bus token in exchange for one that the API server vouches for. */
function entra(t, kubernetes, clientId, subject) {
  return httpService(t, async ({ body }) => {
    const form = new URLSearchParams(body.toString());
    const spec = { token: form.get('client_assertion'), audiences: [AUDIENCE] };
    const { status } = await kubernetes.create({ apiVersion: 'authentication.k8s.io/v1', kind: 'TokenReview', spec });
    if (status.user.username !== subject || form.get('client_id') !== clientId) return 401;
    const claims = { aud: 'https://servicebus.azure.net', exp: Math.floor(Date.now() / 1000) + 3600 };
    const text = [{ alg: 'HS256' }, claims].map((part) => Buffer.from(JSON.stringify(part)).toString('base64url')).join('.');
    const token = `${text}.${createHmac('sha256', JWT_SECRET).update(text).digest('base64url')}`;
    return { status: 200, body: JSON.stringify({ access_token: token, expires_in: 3600 }) };
  });
}

/** A volume of these files, for any user to read. */
function volumeOf(name, files) {
  const path = tempDir();
  chmodSync(path, 0o755);
  for (const [file, content] of files) writeFileSync(join(path, file), content, { mode: 0o644 });
  return { name, hostPath: { path } };
}

/** Does to the pod what Entra's admission webhook would. */
async function injectIdentity(kubernetes, { metadata, spec }, authority) {
  assert.equal(metadata.labels['azure.workload.identity/use'], 'true');
  const { annotations } = (await kubernetes.until('serviceaccounts', (each) => each.metadata.name === spec.serviceAccountName)).metadata;
  const token = await kubernetes.kubectl('create', 'token', spec.serviceAccountName, `--audience=${AUDIENCE}`);
  spec.volumes.push(volumeOf('azure-identity-token', [['token', token]]));
  spec.containers[0].volumeMounts.push({ name: 'azure-identity-token', mountPath: '/run/secrets/azure', readOnly: true });
  spec.containers[0].env.push(...Object.entries({
    AZURE_CLIENT_ID: annotations['azure.workload.identity/client-id'],
    AZURE_TENANT_ID: annotations['azure.workload.identity/tenant-id'],
    AZURE_FEDERATED_TOKEN_FILE: '/run/secrets/azure/token',
    AZURE_AUTHORITY_HOST: authority,
  }).map(([name, value]) => ({ name, value })));
}

/**
 * Has podman run the pod, and returns its name. podman 4.3 knows no sidecars and probes with a curl
 * inside the image, so the app becomes an ordinary container and the probes are left to the test.
 */
async function play(t, kubernetes, pod) {
  const name = `tripgate-test-${randomUUID().slice(0, 8)}`;
  const { initContainers, containers, ...spec } = structuredClone(pod.spec);
  spec.containers = [...initContainers, ...containers];
  for (const container of spec.containers) {
    for (const key of ['restartPolicy', 'livenessProbe', 'readinessProbe', 'ports']) delete container[key];
  }
  spec.volumes = await Promise.all(spec.volumes.map(async (volume) => {
    if (!volume.secret) return volume;
    const { data } = await kubernetes.until('secrets', ({ metadata }) => metadata.name === volume.secret.secretName);
    return volumeOf(volume.name, Object.entries(data).map(([key, text]) => [key, Buffer.from(text, 'base64')]));
  }));
  const played = { apiVersion: 'v1', kind: 'Pod', metadata: { name }, spec: { ...spec, hostNetwork: true, restartPolicy: 'Never' } };
  t.after(() => podman('pod', 'rm', '--force', '--ignore', '--time=0', name));
  podman('kube', 'play', '--quiet', saved('pod.json', JSON.stringify(played)));
  return name;
}

test('the chart', async (t) => {
  const kubernetes = await cluster(t);
  await kubernetes.kubectl('label', 'namespace', 'default', 'pod-security.kubernetes.io/enforce=restricted');
  await kubernetes.create(definitionOf('monitoring.coreos.com', 'v1', 'PodMonitor'));
  await kubernetes.create(definitionOf('monitoring.coreos.com', 'v1', 'PrometheusRule'));
  await kubernetes.create(definitionOf('keda.sh', 'v1alpha1', 'ScaledObject'));
  await kubernetes.kubectl('wait', '--for=condition=Established', 'customresourcedefinitions', '--all');
  const securityContext = {
    runAsNonRoot: true, runAsUser: 1000, allowPrivilegeEscalation: false, capabilities: { drop: ['ALL'] },
  };

  await t.test("makes pods of each of the guide's examples, under the restricted Pod Security Standard", async (t) => {
    for (const { app, ...values } of [...EXAMPLES, EVERYTHING]) {
      const { spec } = await install(t, kubernetes, { ...values, app: app && { ...app, securityContext } });
      assert.equal(spec.initContainers?.[0].restartPolicy, app && 'Always');
      await dropDeployment(kubernetes);
    }
    const kinds = await kubernetes.kubectl('get', 'podmonitors,prometheusrules,scaledobjects', '--output=name');
    assert.equal(kinds.match(/\/orders-tripgate$/gm).length, 3);
  });

  await t.test('has a pod that rides out an outage, with a secret on one route and an identity on the other', async (t) => {
    const brokers = await Promise.all([[], ['--jwt-secret', JWT_SECRET]].map((flags) =>
      loadgen(t, 'load', ['--queue', 'q', '--count', COUNT, '--linger', '10m', ...flags])));
    const workloadIdentity = { clientId: randomUUID(), tenantId: randomUUID() };
    const authority = await entra(t, kubernetes, workloadIdentity.clientId, 'system:serviceaccount:default:orders-tripgate');
    const [appPort, metricsPort] = [await freePort(), await freePort()];
    await kubernetes.kubectl('create', 'secret', 'generic', 'bus', `--from-literal=address=${brokers[0].address}`);
    const pod = await install(t, kubernetes, {
      image: IMAGE,
      workloadIdentity,
      secrets: ['bus'],
      metrics: { host: '127.0.0.1', port: metricsPort },
      app: {
        image: `${IMAGE.repository}:${IMAGE.tag}`,
        command: ['tripgate-loadgen', 'dependency', `--listen=127.0.0.1:${appPort}`],
        securityContext,
      },
      config: {
        source: 'q',
        handler: `http://127.0.0.1:${appPort}/`,
        rate: 50,
        'breaker-break': '1s',
        routes: {
          orders: { 'connection-string-file': '/etc/tripgate/secrets/bus/address' },
          invoices: { 'connection-string': brokers[1].address.replace(/;SharedAccessKey(Name)?=[^;]*/g, '') },
        },
      },
    });
    await injectIdentity(kubernetes, pod, authority.url);
    const name = await play(t, kubernetes, pod);
    const [app, tripgate] = [`${name}-app`, `${name}-tripgate`];

    const [{ ports, livenessProbe, readinessProbe }] = pod.spec.containers;
    const get = ({ path, port }) => request(ports.find((each) => each.name === port).containerPort, path).catch(() => ({}));
    const probes = () => Promise.all([livenessProbe, readinessProbe].map(async ({ httpGet }) => (await get(httpGet)).status));
    const untilBothRoutes = (pattern) => waitFor(
      async () => (await get({ path: '/metrics', port: 'tripgate' })).body?.match(pattern)?.length === 2,
      () => `${pattern}\n${execFileSync('sh', ['-c', 'podman logs "$0" 2>&1', tripgate])}`,
    );
    await untilBothRoutes(/^tripgate_messages_settled_total\{.*"completed".*\} [1-9]/gm);
    assert.deepEqual(await probes(), [200, 200]);

    const { State, HostConfig } = JSON.parse(podman('inspect', tripgate))[0];
    const status = readFileSync(`/proc/${State.Pid}/status`, 'utf8');
    for (const line of [/^Uid:\t65532\t/m, /^CapBnd:\t0+$/m, /^NoNewPrivs:\t1$/m, /^Seccomp:\t2$/m]) assert.match(status, line);
    assert.deepEqual([HostConfig.ReadonlyRootfs, HostConfig.Memory], [true, 512 * 2 ** 20]);

    podman('kill', app);
    await untilBothRoutes(/^tripgate_circuit_state\S* [12]$/gm);
    assert.deepEqual(await probes(), [200, 200]);
    assert.match(podman('exec', tripgate, 'tripgate', 'status'), /orders +(open|probing)/);
    assert.match(podman('exec', tripgate, 'tripgate', 'peek', '--route=orders', '--limit=1', '--json'), /^\{/);
    podman('start', app);

    for (const broker of brokers) {
      const ledger = await broker.result(180_000);
      assert(ledger.balanced && ledger.completed === COUNT, JSON.stringify(ledger));
    }
    assert(authority.calls.some(({ status }) => status === 200));
    podman('stop', `--time=${pod.spec.terminationGracePeriodSeconds}`, tripgate);
    assert.equal(podman('inspect', '--format={{.State.ExitCode}}', tripgate), '0');
  });
});
