const { chart } = require('../../dist/lib/cli/bench/chart');
const { Terminal } = require('../../dist/lib/cli/terminal');

const result = (operation, size, bytesPerSecond) => ({
  operation,
  size,
  bytesPerSecond,
  operationsPerSecond: bytesPerSecond / size,
  latencyUs: { p50: 2.5, p90: 3, p99: 40, max: 1500 },
});
const results = [
  result('write', 64, 2 ** 20),
  result('write', 65536, 2 ** 30),
  result('read', 65536, 2 ** 29),
];
const draw = (columns) =>
  chart(results, new Terminal({ stdout: { columns }, stderr: {}, env: {} }));

test('bars are in proportion, on one scale for all operations', () => {
  expect(draw(200)).toEqual([
    '',
    ' WRITE     p50   p90    p99     max   ops/s  bandwidth',
    '  64 B  2.5 µs  3 µs  40 µs  1.5 ms  16.4 k    1 MiB/s  ▏',
    `64 KiB  2.5 µs  3 µs  40 µs  1.5 ms  16.4 k    1 GiB/s  ${'█'.repeat(40)}`,
    '',
    '  READ     p50   p90    p99     max   ops/s  bandwidth',
    `64 KiB  2.5 µs  3 µs  40 µs  1.5 ms  8.19 k  512 MiB/s  ${'█'.repeat(20)}`,
  ]);
});

test('bars shrink to fit the terminal', () => {
  expect(Math.max(...draw(80).map((line) => line.length))).toBe(79);
});
