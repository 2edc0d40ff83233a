// Tests are plain JavaScript on the compiled library, so that nothing is transformed in the lab.
const { RDMA_LAB, RDMA_TEST_WORKERS } = process.env;

module.exports = {
  roots: ['<rootDir>/test'],
  testRegex: '\\.test\\.js$',
  // These delete devices, shape traffic or change cgroups, so they need a guest to themselves.
  testPathIgnorePatterns: RDMA_LAB && !RDMA_TEST_WORKERS ? [] : ['\\.lab\\.test\\.js$'],
  transform: {},
  maxWorkers: Number(RDMA_TEST_WORKERS ?? 1),
  reporters: ['default', '<rootDir>/test/support/reporter.js'],
  testTimeout: 120_000,
  watchman: false,
  // Under emulation, a worker with nothing open needs longer to exit than the default allows.
  workerGracefulExitTimeout: 20_000,
};
