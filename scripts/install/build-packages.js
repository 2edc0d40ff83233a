// Plain JavaScript, because the set-up script reads it before there is a compiler.

/** What compiling the addon needs, under each distribution's names. */
const buildPackages = {
  compiler: { debian: 'g++', fedora: 'gcc-c++', alpine: 'g++ linux-headers', program: 'g++' },
  make: { debian: 'make', fedora: 'make', alpine: 'make', program: 'make' },
  python: { debian: 'python3', fedora: 'python3', alpine: 'python3', program: 'python3' },
  verbs: {
    debian: 'libibverbs-dev',
    fedora: 'rdma-core-devel',
    alpine: 'rdma-core-dev',
    file: '/usr/include/infiniband/verbs.h',
  },
  connectionManager: {
    debian: 'librdmacm-dev',
    fedora: 'rdma-core-devel',
    alpine: 'rdma-core-dev',
    file: '/usr/include/rdma/rdma_cma.h',
  },
};

module.exports = { buildPackages };
