const { readAddress } = require('../../dist/lib/cli/address');
const { Latencies } = require('../../dist/lib/cli/latency');
const { formatDuration, formatSize } = require('../../dist/lib/cli/units');
const values = require('../../dist/lib/cli/values');

const readers = {
  size: values.size(1, 2 ** 30),
  sizes: values.list(values.sizeRange(1, 2 ** 30)),
  duration: values.duration(),
  count: values.count(1),
  percentage: values.percentage,
  address: readAddress,
};

test.each([
  ['size', '512', 512],
  ['size', '64k', 65536],
  ['size', '64 KB', 65536],
  ['size', '1MiB', 2 ** 20],
  ['size', '1.5m', 1.5 * 2 ** 20],
  ['sizes', '64, 1k..4k,1k', [64, 1024, 2048, 4096]],
  ['sizes', '100-300', [100, 200, 300]],
  ['duration', '0', 0],
  ['duration', '.2', 200],
  ['duration', '250us', 0.25],
  ['duration', '2min', 120_000],
  ['count', '10k', 10_000],
  ['percentage', '0.5%', 0.5],
  ['percentage', '5', 5],
  ['address', 'node-7.lab', { host: 'node-7.lab' }],
  ['address', '192.0.2.1:7471', { host: '192.0.2.1', port: 7471 }],
  ['address', '[::1]:7471', { host: '::1', port: 7471 }],
  ['address', '[fe80::1%eth0]', { host: 'fe80::1%eth0' }],
  ['address', '2001:db8::7471', { host: '2001:db8::7471' }],
  ['address', ':7471', { port: 7471 }],
  ['address', '7471', { port: 7471 }],
])('the %s %j is read', (kind, text, expected) => {
  expect(readers[kind](text)).toEqual(expected);
});

test.each([
  ['size', '1MiBB', "'1MiBB' is not a size."],
  ['size', 'big', "'big' is not a size. Write it like 512, 64k or 1MiB."],
  ['size', '', "'' is not a size"],
  ['size', '1e3', "'1e3' is not a size"],
  ['size', '1.5', 'not a whole number of bytes'],
  ['size', '-4k', "'-4k' is below the least, 1 B."],
  ['size', '2G', "'2G' is above the most, 1 GiB."],
  ['sizes', '1M..64', 'Did you mean 64..1M?'],
  ['sizes', '64..', "'64..' is not a range"],
  ['duration', '5sm', 'Write it like 200ms'],
  ['duration', '9999h', 'above the most'],
  ['count', '2.5', 'not a whole number'],
  ['percentage', '101%', 'above the most, 100%'],
  ['address', '192.0.2:7471', "'192.0.2' is not an IP address"],
  ['address', 'host:70000', "'70000' is not a port"],
  ['address', 'host:', "'' is not a port"],
  ['address', '[::1:7471', "'[::1:7471' is not an address"],
  ['address', '2001:db8::1:17471', 'Did you mean [2001:db8::1]:17471?'],
  ['address', 'rdma://host', "'rdma://host' is not an address"],
  ['address', 'root@host', "'root@host' is not a host name"],
])('the %s %j is refused', (kind, text, message) => {
  expect(() => readers[kind](text)).toThrow(message);
});

test('quantities are shown in the unit that suits them', () => {
  expect([0, 1023, 1536, 2 ** 30].map(formatSize)).toEqual(['0 B', '1023 B', '1.5 KiB', '1 GiB']);
  expect([0.00125, 12.345, 1500].map(formatDuration)).toEqual(['1.25 µs', '12.3 ms', '1.5 s']);
});

test('latencies give their percentiles to three digits', () => {
  const latencies = new Latencies();
  expect(latencies.summary()).toBeNull();
  for (let ms = 100; ms >= 1; ms--) latencies.record(ms);
  const { samples, ...figures } = latencies.summary();
  const expected = { min: 1, mean: 50.5, stddev: 28.866, p50: 50, p90: 90, p99: 99, max: 100 };
  expect(samples).toBe(100);
  for (const [name, ms] of Object.entries(expected)) {
    expect(Math.abs(figures[name] / 1000 / ms - 1)).toBeLessThan(0.001);
  }
});
