import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { tempDir } from './support.mjs';

/**
 * A throwaway authority and what it has signed: {ca, server, client, misnamed}, each of them
 * {certFile, keyFile, cert, key}. `server` is good for localhost, 127.0.0.1 and ::1; `misnamed` is
 * a server's too, for none of those; `expired()` makes one like `server` that ran out long ago.
 * Each call makes a new authority, unrelated to the others.
 */
export function certificates() {
  const folder = tempDir();
  const issue = (name, ...more) => {
    const [certFile, keyFile] = ['pem', 'key'].map((type) => join(folder, `${name}.${type}`));
    const request = 'req -x509 -days 2 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256';
    const files = ['-subj', `/CN=${name}`, '-out', certFile, '-keyout', keyFile];
    execFileSync('openssl', [...request.split(' '), ...files, ...more], { stdio: 'pipe' });
    return { certFile, keyFile, cert: readFileSync(certFile), key: readFileSync(keyFile) };
  };
  const ca = issue('authority');
  const leaf = (name, extension) =>
    issue(name, '-CA', ca.certFile, '-CAkey', ca.keyFile,
      '-addext', 'basicConstraints=CA:FALSE', '-addext', extension);
  const server = leaf('server', 'subjectAltName=DNS:localhost,IP:127.0.0.1,IP:::1');
  const anotherClient = (name) => leaf(name, 'extendedKeyUsage=clientAuth');
  // Only `openssl ca` takes dates in every version.
  const expired = () => {
    const settings = '[ca]\ndefault_ca=own\n[own]\ndatabase=index\nnew_certs_dir=.\nrand_serial=yes\n' +
      'default_md=sha256\ncopy_extensions=copy\npolicy=names\n[names]\ncommonName=supplied\n';
    writeFileSync(join(folder, 'settings'), settings);
    writeFileSync(join(folder, 'index'), '');
    for (const line of [
      'x509 -x509toreq -copy_extensions copy -ext subjectAltName -in server.pem -key server.key -out request',
      'ca -batch -notext -config settings -cert authority.pem -keyfile authority.key -in request ' +
        '-startdate 20200101000000Z -enddate 20200102000000Z -out expired.pem',
    ]) execFileSync('openssl', line.split(' '), { cwd: folder, stdio: 'pipe' });
    const certFile = join(folder, 'expired.pem');
    return { ...server, certFile, cert: readFileSync(certFile) };
  };
  return {
    ca,
    server,
    expired,
    client: anotherClient('client'),
    anotherClient,
    misnamed: leaf('misnamed', 'subjectAltName=DNS:elsewhere.invalid'),
  };
}
