// Tests are plain JavaScript on the compiled library, so that nothing is transformed in the lab.
const inLab = Boolean(process.env.RDMA_LAB);

module.exports = {
  roots: ['<rootDir>/test'],
  testRegex: '\\.test\\.js$',
  // These delete devices, shape traffic or change cgroups.
  testPathIgnorePatterns: inLab ? [] : ['\\.lab\\.test\\.js$'],
  transform: {},
  maxWorkers: 1,
  testTimeout: 120_000,
  watchman: false,
};
