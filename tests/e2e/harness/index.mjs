// What the end-to-end tests share. Whatever takes a test context `t` ends with that test.
export { certificates } from './certificates.mjs';
export { freePort, httpService, tcpRelay } from './network.mjs';
export { binary, run, start, withOverrides } from './process.mjs';
export { fullPipe, skipUnless, tempDir, waitFor } from './support.mjs';
