// Helm, and the objects that it makes of the chart in tools/deploy/helm.
import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

import yaml from 'js-yaml';

import { run } from './process.mjs';
import { skipUnless, tempDir } from './support.mjs';

export const CHART = fileURLToPath(new URL('../../../tools/deploy/helm', import.meta.url));
export const GUIDE = readFileSync(new URL('../../../docs/kubernetes.md', import.meta.url), 'utf8');
export const withoutHelm = () => skipUnless(process.env.TRIPGATE_HELM, 'TRIPGATE_HELM is not set');

/** The guide's values files. One that names no image is an addition to the first. */
export const EXAMPLES = [...GUIDE.matchAll(/^```yaml\n(.*?)^```/gms)]
  .map(([, text]) => yaml.load(text))
  .map((values, _, [first]) => (values.image ? values : { ...first, ...values }));

/** The first example, with the monitoring and the scaling of the later ones. */
export const EVERYTHING = Object.assign({}, ...EXAMPLES.filter(({ app }) => app));

/** Writes a file into a folder of its own, and returns its path. */
export function saved(name, text) {
  const path = join(tempDir(), name);
  writeFileSync(path, text);
  return path;
}

/** Runs Helm with `values`. It knows of no cluster, unless `args` give it a --kubeconfig. */
export function helm(t, args, values) {
  const file = saved('values.json', JSON.stringify(values));
  const program = join(process.env.TRIPGATE_HELM, 'bin/helm');
  return run(t, program, [...args, '--values', file], { env: { KUBECONFIG: '/dev/null' } });
}

/** The objects of the release `orders` by their kind, with its `pod`, `container` and `routesFile`. */
export async function render(t, values, { release = 'orders', flags = [] } = {}) {
  const result = await helm(t, ['template', release, CHART, '--kube-version', '1.29.0', ...flags], values);
  assert.equal(result.status, 0, result.tail);
  const objects = Object.fromEntries(yaml.loadAll(result.stdout).map((object) => [object.kind, object]));
  const pod = objects.Deployment.spec.template;
  const routesFile = Buffer.from(objects.Secret.data['routes.yaml'], 'base64').toString();
  return { ...objects, pod, container: pod.spec.containers[0], routesFile };
}

/** The PromQL of a ScaledObject's trigger. */
export const queryOf = (scaledObject, trigger) =>
  scaledObject.spec.triggers.find(({ name }) => name === trigger).metadata.query;
