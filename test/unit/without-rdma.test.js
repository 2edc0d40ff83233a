const { readdirSync, readFileSync } = require('node:fs');
const { join } = require('node:path');
const { inChild } = require('../support/processes');
const rdma = require('../..');

test('with no addon, importing works and each entry point says what is missing', async () => {
  const env = { ...process.env, NODE_RDMA_ADDON: '/nonexistent/rdma.node' };
  const result = await inChild(
    async ({ failureOf, rdma }) => {
      const target = { host: '192.0.2.1', port: 1 };
      const calls = [() => rdma.openDevice(), rdma.listen({ port: 0 }), rdma.connect(target)];
      rdma.budget.set({ queuePairs: 3 });
      return {
        devices: rdma.listDevices(),
        budget: rdma.budget.usage().queuePairs,
        errors: (await Promise.all(calls.map(failureOf))).map(({ code, reason }) => [code, reason]),
      };
    },
    undefined,
    { env },
  );
  expect(result).toEqual({
    devices: [],
    budget: { used: 0, limit: 3 },
    errors: Array(3).fill(['ERR_RDMA_NO_DEVICE', 'no-addon']),
  });
});

test('import finds the same names as require', async () => {
  const imported = await inChild(
    async (_, path) => Object.keys(await import(path)),
    require.resolve('../..'),
  );
  expect(imported).toEqual(expect.arrayContaining(Object.keys(rdma)));
});

const host = '192.0.2.1';

test.each([
  [TypeError, /host must be a string/, () => rdma.connect({ port: 1 })],
  [TypeError, /port must be a number, but is '80'/, () => rdma.connect({ host, port: '80' })],
  [TypeError, /no option 'timout'.*timeout/, () => rdma.connect({ host, port: 1, timout: 1 })],
  [
    TypeError,
    /privateData must be a Uint8Array/,
    () => rdma.connect({ host, port: 1, privateData: 'a' }),
  ],
  [
    TypeError,
    /queuePair has no option 'depth'/,
    () => rdma.listen({ port: 0, queuePair: { depth: 1 } }),
  ],
  [
    TypeError,
    /pd must be a ProtectionDomain/,
    () => rdma.listen({ port: 0, queuePair: { pd: {} } }),
  ],
  [TypeError, /admit must be a function/, () => rdma.listen({ port: 0, admit: true })],
  [TypeError, /options must be an object/, () => rdma.listen(7471)],
  [TypeError, /setup must be a function/, () => rdma.reconnect({ host, port: 1 })],
  [TypeError, /name must be a string/, () => rdma.openDevice(0)],
  [RangeError, /port .* 1 to 65535, but is 0/, () => rdma.resolve({ host, port: 0 })],
  [RangeError, /port .* but is 65536/, () => rdma.listen({ port: 65536 })],
  [RangeError, /256 bytes/, () => rdma.connect({ host, port: 1, privateData: Buffer.alloc(256) })],
  [RangeError, /timeout .* but is -1/, () => rdma.connect({ host, port: 1, timeout: -1 })],
  [RangeError, /retryCount .* 0 to 7/, () => rdma.connect({ host, port: 1, retryCount: 8 })],
  [
    RangeError,
    /maxSendWr .* but is 0/,
    () => rdma.listen({ port: 0, queuePair: { maxSendWr: 0 } }),
  ],
  [
    RangeError,
    /minDelay is 2/,
    () => rdma.reconnect({ host, port: 1, setup() {}, minDelay: 2, maxDelay: 1 }),
  ],
  [RangeError, /pinnedBytes/, () => rdma.budget.set({ pinnedBytes: -1 })],
])('misuse is a %p matching %s, device or not', async (type, message, misuse) => {
  const attempt = (async () => misuse())();
  await expect(attempt).rejects.toThrow(type);
  await expect(attempt).rejects.toThrow(message);
});

test('budget limits are set together or not at all, and null restores the default', () => {
  const defaults = rdma.budget.usage();
  expect(() => rdma.budget.set({ queuePairs: 1, queueBytes: 'many' })).toThrow(TypeError);
  expect(rdma.budget.usage()).toEqual(defaults);
  rdma.budget.set({ queueBytes: 5 });
  expect(rdma.budget.usage()).toEqual({ ...defaults, queueBytes: { used: 0, limit: 5 } });
  rdma.budget.set({ queueBytes: null });
  expect(rdma.budget.usage()).toEqual(defaults);
});

test('an RdmaError from another copy of the package passes instanceof', () => {
  jest.isolateModules(() => {
    const error = new (require('../..').RdmaError)('ERR_RDMA_CLOSED', 'Closed.', {
      hint: 'Reopen.',
    });
    expect([error instanceof rdma.RdmaError, error.message]).toEqual([true, 'Closed. Reopen.']);
  });
  expect(new Error('other') instanceof rdma.RdmaError).toBe(false);
});

test('docs/errors.md has a row for each code that the library uses, and no other', () => {
  const root = join(__dirname, '../..');
  const sources = readdirSync(join(root, 'lib'), { recursive: true }).filter((file) =>
    file.endsWith('.ts'),
  );
  const used = sources.flatMap(
    (file) => readFileSync(join(root, 'lib', file), 'utf8').match(/ERR_RDMA_\w+/g) ?? [],
  );
  const documented = readFileSync(join(root, 'docs/errors.md'), 'utf8').match(
    /(?<=^\| `)ERR_RDMA_\w+/gm,
  );
  expect(new Set(documented)).toEqual(new Set(used));
});
