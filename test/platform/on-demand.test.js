// The library refuses on-demand paging on rxe, which puts data in the right place only if each packet
// starts a page. These tests lift that refusal, since no other device here can run the path.
const capabilities = require('../../dist/lib/verbs/device/capabilities');
const { pinnedByProcess } = require('../../dist/lib/core/memlock');
const { anyDevice, failureOf, pair, patternOf, rdma } = require('../support');

const MIB = 2 ** 20;
const SHARED = { onDemand: true, remoteRead: true, remoteWrite: true, remoteAtomic: true };
const pinned = () => [rdma.budget.usage().pinnedBytes.used, pinnedByProcess()];

anyDevice(({ host }) => {
  test('rxe offers on-demand paging, and the library refuses it', async () => {
    const { client } = await pair(host);
    expect(client.pd.context.query().onDemandPaging).toBe(true);
    expect(client.capabilities.onDemandPaging).toBe(false);
    expect((await failureOf(() => client.pd.allocate(8, SHARED))).code).toBe(
      'ERR_RDMA_UNSUPPORTED',
    );
  });

  describe('without the refusal', () => {
    let spy, client, server;
    beforeEach(async () => {
      ({ client, server } = await pair(host));
      spy = jest.spyOn(capabilities, 'requireCapability').mockReturnValue();
    });
    afterEach(() => spy.mockRestore());

    test('a peer writes and reads pages that were never touched, and none is pinned', async () => {
      const before = pinned();
      const far = server.pd.allocate(64 * MIB, SHARED);
      const near = client.pd.allocate(MIB, { onDemand: true });
      const data = patternOf(100_000);
      data.copy(near.buffer);
      await client.write(near.slice(0, data.length), far.remote.slice(32 * MIB));
      expect(far.buffer.subarray(32 * MIB, 32 * MIB + data.length).equals(data)).toBe(true);

      const copy = near.slice(MIB / 2, data.length);
      await client.read(copy, far.remote.slice(32 * MIB, data.length));
      expect(copy.buffer.equals(data)).toBe(true);
      expect(pinned()).toEqual(before);
    });

    test('a message arrives in memory that was registered on demand', async () => {
      const inbox = server.pd.allocate(4096).buffer;
      const received = server.recv(await server.pd.register(inbox, { onDemand: true }));
      await client.send(patternOf(4096));
      await received;
      expect(inbox.equals(patternOf(4096))).toBe(true);
    });

    test('an atomic operation works on a page that was never touched', async () => {
      const far = server.pd.allocate(MIB, SHARED);
      const counter = far.remote.slice(MIB / 2 + 8, 8);
      expect(await client.fetchAdd(counter, 5n)).toBe(0n);
      expect(far.buffer.readBigUInt64LE(MIB / 2 + 8)).toBe(5n);
    });

    test('the key of a closed region opens nothing', async () => {
      const far = server.pd.allocate(MIB, SHARED);
      const { remote, buffer } = far;
      await client.write(Buffer.from('old'), remote);
      await far.close();
      const { status } = await failureOf(client.write(Buffer.from('new'), remote));
      expect([status, buffer.toString('utf8', 0, 3)]).toEqual([rdma.Status.REM_ACCESS_ERR, 'old']);
    });

    // When a newer kernel fails this test, limit the quirk misplacesOnDemandData to older ones.
    test('rxe puts a write at the start of the page, and not at its offset', async () => {
      const far = server.pd.allocate(4096, SHARED);
      await client.write(Buffer.from('lost'), far.remote.slice(61));
      expect(far.buffer.indexOf('lost')).toBe(0);
    });
  });
});
