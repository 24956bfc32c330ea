// The Helm chart, without a cluster. `tools/platforms kubernetes` installs it and runs its pod.
import assert from 'node:assert/strict';
import { cpSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, test } from 'node:test';
import { runInNewContext } from 'node:vm';

import yaml from 'js-yaml';

import {
  CHART, EVERYTHING, EXAMPLES, GUIDE, helm, queryOf, render, saved, withoutHelm,
} from './harness/chart.mjs';
import { freePort, httpService, run, start } from './harness/index.mjs';
import { loadgen } from './harness/loadgen.mjs';
import { prometheusProgram, send, withoutPrometheus } from './harness/operations.mjs';

const JOB = 'default/orders-tripgate';
const image = { repository: 'tripgate' };
const limited = (memory) => ({ resources: { limits: { memory } } });
const routes = (count) => ({ routes: Object.fromEntries(Array.from({ length: count }, (_, i) => [`r${i}`, {}])) });
const maxBuffer = ({ container }) => container.args.find((arg) => arg.startsWith('--max-buffer='))?.split('=')[1];
const grace = ({ pod }) => pod.spec.terminationGracePeriodSeconds;

describe('the chart', { skip: withoutHelm(), concurrency: 2 }, () => {
  test('passes helm lint, and is of this version', async (t) => {
    const lint = await helm(t, ['lint', '--strict', '--kube-version', '1.29.0', CHART], EVERYTHING);
    assert.equal(lint.status, 0, lint.tail);
    const { stdout } = await run(t, 'tripgate', ['version']);
    const { container } = await render(t, EXAMPLES[0]);
    assert.equal(container.image, `registry.example.com/tripgate:${/\d+\.\d+\.\d+/.exec(stdout)[0]}`);
  });

  test("makes of each of the guide's examples a command that tripgate takes", async (t) => {
    assert(EXAMPLES.length >= 5);
    const secret = saved('secret', 'Endpoint=sb://localhost/;SharedAccessKeyName=a;SharedAccessKey=b');
    for (const values of EXAMPLES) {
      const { container, routesFile, pod, ServiceAccount } = await render(t, values);
      const env = {};
      if (pod.metadata.labels['azure.workload.identity/use'] === 'true') {
        env.AZURE_CLIENT_ID = ServiceAccount.metadata.annotations['azure.workload.identity/client-id'];
        env.AZURE_TENANT_ID = 'tenant';
        env.AZURE_FEDERATED_TOKEN_FILE = saved('token', 'token');
        env.AZURE_AUTHORITY_HOST = 'http://127.0.0.1:1';
      }
      const mounted = container.volumeMounts.map(({ mountPath }) => `${mountPath}/connection-string`);
      const local = routesFile.replace(/\/etc\/\S+/g, (path) => (mounted.includes(path) ? secret : path));
      env.TRIPGATE_CONFIG = saved('routes.yaml', local);
      const check = await run(t, 'tripgate', ['check', '--offline', ...container.args.slice(1)], { env });
      assert.equal(check.status, 0, check.tail);
    }
  });

  test("keeps users' values as text", async (t) => {
    const texts = ['007', 'no', 'null', '1e3', '{{ fail "x" }}', 'a: b # "c" \\ \'d\' <&> *e', 'é😀'];
    const broker = await loadgen(t, 'serve', ['--queue', 'q']);
    const service = await httpService(t);
    const podAnnotations = Object.fromEntries([...texts, '\n---\nkind: Pod\n'].map((text, i) => [`${i}`, text]));
    const env = texts.map((value, i) => ({ name: `V${i}`, value }));
    const config = {
      source: 'q', handler: service.url, prefetch: 1_000_000, 'handler-header': texts.map((text, i) => `V${i}: ${text}`),
    };
    const metrics = { host: '127.0.0.1', port: await freePort() };
    const values = { image, config, metrics, env, podAnnotations, secrets: ['1e3'], fullnameOverride: '007' };
    const { pod, container, routesFile, Deployment } = await render(t, values, { release: '1', flags: ['-n', 'true'] });
    assert.deepEqual([Deployment.metadata.name, Deployment.metadata.namespace], ['007', 'true']);
    assert.equal(pod.metadata.labels['app.kubernetes.io/instance'], '1');
    assert.deepEqual({ ...pod.metadata.annotations, ...podAnnotations }, pod.metadata.annotations);
    assert.deepEqual(container.env.slice(2), env);
    assert.deepEqual(pod.spec.volumes.flatMap(({ secret }) => secret?.secretName ?? []), ['007', '1e3']);

    const tripgate = start(t, 'tripgate', container.args, {
      env: { TRIPGATE_CONFIG: saved('routes.yaml', routesFile), TRIPGATE_CONNECTION_STRING: broker.address },
    });
    await send(t, broker, 1);
    const { headers } = await tripgate.until(() => service.calls[0]);
    assert.deepEqual(texts.map((_, i) => Buffer.from(headers[`v${i}`], 'latin1').toString()), texts);
  });

  test('takes a routes file as it is, and replaces the pods when it changes', async (t) => {
    const text = '\ufeff# ours\r\nx-big: &big\r\n  Max_Buffer: 100M\r\nRoutes:\r\n  a: {<<: *big}\r\n  b: {source: 007}\r\n';
    const from = (file) => render(t, { image }, { flags: ['--set-file', `config=${saved('routes.yaml', file)}`] });
    const [first, second] = [await from(text), await from(text.replace('007', '008'))];
    assert.deepEqual([first.routesFile, maxBuffer(first)], [text, '123MiB']);
    assert.notDeepEqual(first.pod, second.pod);
  });

  test('fits the buffers of any number of routes into half of the memory limit', async (t) => {
    const table = [...GUIDE.matchAll(/^\| (\d+[MG]i) \| (\d+) \| (\w+) \|$/gm)];
    assert(table.length >= 3);
    for (const [memory, config, expected] of [
      ...table.map(([, memory, count, each]) => [memory, routes(Number(count)), each]),
      ['4Gi', routes(1024), '1MiB'],
      [2 ** 29, { source: 'q' }, '223MiB'],
      ['1.5G', { source: 'q' }, '682MiB'],
      ['512Mi', { 'max-buffer': 100e6, ...routes(2) }, undefined],
      ['1Gi', { routes: { a: { 'max-buffer': '0.25 gib' }, b: {}, c: {} } }, '111MiB'],
    ]) {
      assert.equal(maxBuffer(await render(t, { image, config, ...limited(memory) })), expected, `${memory}`);
    }
  });

  test('gives the slowest route, and then the app, time to stop', async (t) => {
    for (const [config, app, seconds] of [
      [{ source: 'q' }, { image: 'app' }, 60],
      [{ 'stop-timeout': 0 }, {}, 15],
      [{ 'stop-timeout': '1h30m', routes: { a: {}, b: { 'stop-timeout': '1.5 S' } } }, {}, 5415],
      [{ routes: { a: { stop_timeout: '00:02:00.5' }, b: {} } }, {}, 136],
    ]) {
      assert.equal(grace(await render(t, { image, config, app })), seconds, JSON.stringify(config));
    }
  });

  test("knows tripgate's defaults, which null stands for", async (t) => {
    const { stdout } = await run(t, 'tripgate', ['help', 'markdown']);
    const defaultOf = (option) => Number(new RegExp(`^\\| \`--${option} \\w+\` \\| (\\d+)(MiB|s) `, 'm').exec(stdout)[1]);
    const config = { 'stop-timeout': '1s', routes: { a: { 'max-buffer': null, 'stop-timeout': null }, b: {} } };
    const rendered = await render(t, { image, config, ...limited(`${66 + 2 * 1000}Mi`) });
    assert.equal(maxBuffer(rendered), `${1000 - defaultOf('max-buffer')}MiB`);
    assert.equal(grace(rendered), defaultOf('stop-timeout') + 15);
  });

  test('takes blank values as not given, and a tag with a digest', async (t) => {
    const blank = { replicas: null, podLabels: null, podAnnotations: null, serviceAccount: { annotations: null } };
    for (const [tag, separator] of [['1.0@sha256:ab', ':'], ['sha256:ab', '@']]) {
      const { Deployment, container } = await render(t, { image: { ...image, tag }, config: { source: 'q' }, ...blank });
      assert.deepEqual([Deployment.spec.replicas, container.image], [undefined, `tripgate${separator}${tag}`]);
    }
  });

  test('gives each alias under a parent chart its own names', async (t) => {
    const dependencies = ['orders', 'invoices'].map((alias) => ({ name: 'tripgate', version: '*', alias }));
    const parent = dirname(saved('Chart.yaml', JSON.stringify({ apiVersion: 'v2', name: 'shop', version: '1.0.0', dependencies })));
    cpSync(CHART, join(parent, 'charts/tripgate'), { recursive: true, dereference: true });
    const values = { image, config: { source: 'q' } };
    const { stdout } = await helm(t, ['template', 'shop', parent], { orders: values, invoices: values });
    const names = yaml.loadAll(stdout).filter(({ kind }) => kind === 'Deployment').map(({ metadata }) => metadata.name);
    assert.deepEqual(names.sort(), ['shop-invoices', 'shop-orders']);
  });

  test('names the value at fault', async (t) => {
    const { keda } = EVERYTHING;
    for (const [change, message] of [
      [{ image: undefined }, /image\.repository: no image is published/],
      [{ image: { repository: 'tripgate:0.2.0' } }, /image.repository.*match/is],
      [{ config: undefined }, /config: give the routes file/],
      [{ config: 'a: [' }, /config: .*line 1/],
      [{ config: { routes: [{ source: 'q' }] } }, /config\.routes: expected each route as NAME:/],
      [{ config: { routes: { a: { source: 7 } } } }, /config.routes.a.source.*string/s],
      [{ config: { 'stop-timeout': 90 } }, /config\.stop-timeout: cannot read "90": give a duration/],
      [{ config: { 'max-buffer': '100MiB', ...routes(3) } }, /memory is 512Mi, but 3 route.* 300MiB need 667Mi/],
      [{ config: routes(200) }, /200 route.* need 664Mi/],
      [limited('512MB'), /resources\.limits\.memory: cannot read "512MB"/],
      [limited(null), /resources\.limits\.memory is required/],
      [{ env: [{ name: 'TRIPGATE_STOP_TIMEOUT', value: '1h' }] }, /env: set stop-timeout in config/],
      [{ terminationGracePeriodSeconds: 30 }, /is 30, but a stop-timeout of 30s needs 45/],
      [{ metrics: { port: null } }, /metrics.*port/s],
      [{ keda: { ...keda, backlogPerReplica: null } }, /keda.*backlogPerReplica/s],
      [{ replicaCount: 3 }, /replicaCount.* not allowed/],
      [{ podMonitor: { enabled: false } }, /set podMonitor\.enabled/],
      [{ keda: { ...keda, backlog: [] } }, /keda\.backlog: give a KEDA trigger/],
      [{ keda: { ...keda, minReplicas: 11 } }, /minReplicas is more than/],
    ]) {
      const result = await helm(t, ['template', CHART, '--kube-version', '1.29.0'], { ...EVERYTHING, ...change });
      assert.equal(result.status, 1, `${message}`);
      assert.match(result.stderr, message);
    }
    const old = await helm(t, ['template', CHART, '--kube-version', 'v1.28.5-gke.1'], EVERYTHING);
    assert.match(old.stderr, /app needs the sidecar containers of Kubernetes 1\.29/);
  });
});

describe("the chart's queries", { skip: withoutHelm() || withoutPrometheus(), concurrency: 2 }, () => {
  async function promtool(t, suite) {
    const check = await run(t, prometheusProgram('promtool'), ['test', 'rules', saved('suite.yml', JSON.stringify(suite))]);
    assert.equal(check.status, 0, check.tail);
  }

  test("alert as the rules' own tests expect, on this release's pods and no other's", async (t) => {
    const { PrometheusRule } = await render(t, EVERYTHING);
    const text = readFileSync(join(CHART, '../monitoring/alerts_test.yml'), 'utf8');
    // Read as text, since the series 0x30 is no number. Copied, so that aliases share no object.
    const suite = JSON.parse(JSON.stringify(yaml.load(text, { schema: yaml.FAILSAFE_SCHEMA })));
    for (const each of suite.tests) {
      each.input_series = [JOB, 'default/another'].flatMap((job) =>
        each.input_series.map(({ series, values }) => ({ series: series.replace('{', `{job="${job}", `), values })));
      for (const alert of each.alert_rule_test.flatMap(({ exp_alerts: alerts }) => alerts ?? [])) {
        alert.exp_labels.job = JOB;
      }
    }
    await promtool(t, { ...suite, rule_files: [saved('rules.yml', JSON.stringify(PrometheusRule.spec))] });
  });

  test('add no pod in an outage, and keep one while a message is held', async (t) => {
    const { ScaledObject } = await render(t, EVERYTHING);
    const { formula, target, metricType } = ScaledObject.spec.advanced.scalingModifiers;
    assert.deepEqual([target, metricType], ['1', 'Value']);

    /** The formula is also JavaScript. KEDA keeps thousandths, and the autoscaler rounds up. */
    function replicas(current, triggers) {
      const ratio = Math.trunc(runInNewContext(formula, { ...triggers }) * 1000) / 1000;
      return ratio === 0 ? 0 : Math.max(1, Math.abs(ratio - 1) <= 0.1 ? current : Math.ceil(ratio * current));
    }

    const WELL = {
      ready: 1, idle: 0, circuit_state: 0, awaiting_health: 0, throttled: 0, inbox_down: 0, paused: 0, messages_held: 0,
    };
    /** Each pod has the routes `a`, with these changes, and `b`, which is well. */
    const seriesOf = (job, pods) => pods.flatMap(({ up = 1, kept = 0, ...changes }, i) => {
      const labels = `job="${job}", instance="${i}"`;
      const gauges = (route, values) =>
        Object.entries(values).map(([name, n]) => [`tripgate_${name}{${labels}, route="${route}"}`, n]);
      const scraped = [
        ...gauges('a', { ...WELL, ...changes }), ...gauges('b', WELL),
        [`tripgate_messages_kept{${labels}, route="a", reason="outage"}`, kept],
      ];
      return [[`up{${labels}}`, up], ...(up ? scraped : [])].map(([series, n]) => ({ series, values: `${n}` }));
    });

    const tests = [];
    for (const [name, pods, backlog, working, held, wanted] of [
      ['a backlog', [{}, {}], 5500, 2, 0, 6],
      ['a small backlog', [{}, {}, {}], 1, 3, 0, 1],
      ['a pod is starting', [{}, { ready: 0 }], 5500, 2, 0, 6],
      ['every circuit is open', [{ circuit_state: 1 }, { circuit_state: 1 }], 1e6, 0, 0, 2],
      ['one circuit is open', [{}, {}, { circuit_state: 1 }], 1e6, 0, 0, 3],
      ['a probe', [{ circuit_state: 2, messages_held: 1 }], 1e6, 0, 1, 1],
      ['a probe on a quiet route', [{ circuit_state: 2, idle: 1 }, {}], 5500, 2, 0, 6],
      ...['awaiting_health', 'throttled', 'inbox_down', 'paused'].map((gauge) => [gauge, [{}, { [gauge]: 1 }], 1e6, 0, 0, 2]),
      ['a route is disconnected', [{ ready: 0 }, { ready: 0 }], 1e6, 0, 0, 2],
      ['every pod has crashed', [{ up: 0 }, { up: 0 }], 1e6, 0, 0, 2],
      ['the first message', [], 1e6, 0, 0, 1],
      ['a long job', [{}, { messages_held: 1 }], 0, 2, 1, 1],
      ['a retry copy waits on the broker', [{ kept: 1 }], 0, 1, 1, 1],
      ['no work', [{}, {}], 0, 2, 0, 0],
      ['no pod and no work', [], 0, 0, 0, 0],
    ]) {
      assert.equal(replicas(pods.length, { backlog00: backlog, working, held }), wanted, name);
      tests.push({
        name,
        interval: '1m',
        input_series: [...seriesOf(JOB, pods), ...seriesOf('default/another', [{ circuit_state: 1, kept: 9 }])],
        promql_expr_test: Object.entries({ working, held }).map(([trigger, value]) =>
          ({ expr: queryOf(ScaledObject, trigger), eval_time: '0m', exp_samples: [{ labels: '{}', value }] })),
      });
    }
    await promtool(t, { tests });
  });
});
