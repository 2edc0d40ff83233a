/** Servers that leave a shared port, or are full. node:net is the oracle for a cluster's sockets. */
const { start } = require('./processes');
const { sized } = require('./toolkit');

const PROGRAM = require.resolve('../fixtures/shared-port');
const LONG_MS = 600_000;

/** `where` has `host`, `port` and `fallback`. `testMore` is for what a guest may leave to a full run. */
module.exports = function sharedPortSuite(kinds, where, testMore = test) {
  const run = (scenario, options) =>
    start([process.execPath, PROGRAM, scenario, JSON.stringify({ ...where, ...options })]).result();

  describe.each(kinds)('a port that %s share', (_, options) => {
    const isClusterSocket = options.kind !== 'channel' && !options.threads;

    (isClusterSocket ? test : testMore)(
      'rolling restarts under load fail no request',
      async () => {
        const restarts = isClusterSocket ? (where.restarts ?? sized(1, 10)) : 1;
        const exits = Array(restarts).fill(0);
        expect(await run('restart', { ...options, restarts })).toEqual({ failures: [], exits });
      },
      LONG_MS,
    );

    testMore(
      'a full server leaves clients to the others',
      async () => {
        const refusal = options.kind === 'channel' ? /^ERR_RDMA_REJECTED$/ : /^(ECONNRESET|EPIPE)$/;
        expect(await run('fill', { ...options, patience: isClusterSocket ? 500 : 60_000 })).toEqual(
          {
            served: 6,
            shares: [1, 5],
            seventh: isClusterSocket ? 'waits' : expect.stringMatching(refusal),
            servedLater: isClusterSocket,
          },
        );
      },
      LONG_MS,
    );

    (options.threads ? test.skip : testMore)(
      'a worker that is disconnected as it opens exits',
      async () => {
        expect(await run('disconnectEarly', options)).toBe(0);
      },
    );
  });

  return run;
};
