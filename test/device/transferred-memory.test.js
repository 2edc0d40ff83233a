/** A byte stream transfers whatever it is given, and on Node 20 and 22 nothing can forbid that. */
const { anyDevice, eachDevice, inChild } = require('../support');
const { byteStreamsTakeAnything, onlyIf } = require('../support/only-if');

eachDevice(({ host }) => {
  test('a peer never writes to registered memory that was transferred and collected', async () => {
    const scenario = async ({ connectedPair, sleep }, host) => {
      const { client, server } = await connectedPair(host);
      const lend = async () => {
        const view = new Uint8Array(4096).fill(1);
        const { remote } = await server.pd.register(view, { remoteRead: true, remoteWrite: true });
        structuredClone(view.buffer, { transfer: [view.buffer] });
        return remote;
      };
      const remotes = [];
      while (remotes.length < 16) remotes.push(await lend());
      for (let i = 0; i < 3; i++) await sleep(20, globalThis.gc());
      const others = Array.from({ length: 500 }, () => Buffer.alloc(4096));
      const copy = client.pd.allocate(4096);
      const seen = new Set();
      for (const remote of remotes) {
        await client.write(Buffer.alloc(64, 2), remote.slice(2048));
        await client.read(copy, remote);
        for (const byte of copy.buffer) seen.add(byte);
      }
      await Promise.all([client.close(), server.close()]);
      return { seen: [...seen], spoilt: others.filter((each) => each.includes(2)).length };
    };
    expect(await inChild(scenario, host, { flags: ['--expose-gc'] })).toEqual({
      seen: [1, 2],
      spoilt: 0,
    });
  });
});

function givenAway({ device }) {
  test('allocated memory outlives its worker, and is unmapped when it is collected', async () => {
    const scenario = async ({ eventually }, { device, library }) => {
      const { once } = require('node:events');
      const { Worker } = require('node:worker_threads');
      const giveAway = async ({ parentPort, workerData: { device, library } }) => {
        const region = require(library)
          .openDevice(device)
          .createProtectionDomain()
          .allocate(1 << 20);
        const start = (source) => source.enqueue(region.buffer.fill(7));
        const { value } = await new ReadableStream({ type: 'bytes', start }).getReader().read();
        parentPort.postMessage({ value, address: region.remote.address }, [value.buffer]);
      };
      const source = `(${giveAway})(require('node:worker_threads'))`;
      const receive = async () => {
        const worker = new Worker(source, { eval: true, workerData: { device, library } });
        const [[{ value, address }]] = await Promise.all([
          once(worker, 'message'),
          once(worker, 'exit'),
        ]);
        return { address, isIntact: value.every((byte) => byte === 7) };
      };
      const { address, isIntact } = await receive();
      // Only allocated pages are wiped at a fork.
      const mapping = RegExp(`^${address.toString(16)}-(.*\\n)+?VmFlags:(.*)`, 'm');
      const smaps = () => require('node:fs').readFileSync('/proc/self/smaps', 'latin1');
      await eventually(() => (globalThis.gc(), !mapping.exec(smaps())?.[2].includes(' wf')));
      return isIntact;
    };
    const input = { device, library: require.resolve('../..') };
    expect(await inChild(scenario, input, { flags: ['--expose-gc'] })).toBe(true);
  });
}

onlyIf(byteStreamsTakeAnything, () => anyDevice(givenAway));
