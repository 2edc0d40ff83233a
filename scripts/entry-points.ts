/** The file that declares each entry point's types. */
export const ENTRY_POINTS = {
  'node-rdma': 'dist/lib/index.d.ts',
  'node-rdma-channel': 'dist/lib/channel/index.d.ts',
  'node-rdma-net': 'dist/lib/net/index.d.ts',
  'node-rdma-valkey': 'dist/lib/net/valkey/index.d.ts',
  'node-rdma-testing': 'dist/lib/testing/index.d.ts',
  'node-rdma-lab': 'dist/lib/lab/index.d.ts',
};
