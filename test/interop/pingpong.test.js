// ibv_*_pingpong swap "lid:qpn:psn:gid" records over TCP, one for each queue pair, and then take
// turns to send. The client sends first.
const { once } = require('node:events');
const net = require('node:net');
const support = require('../support');
const { eachDeviceWith, eventually, hasSecondHost, own, rdma, startPeer, untilPeerShows } = support;

const [ROUNDS, SIZE, RECORD] = [20, 1024, 52];
const hex = (value, digits) => value.toString(16).padStart(digits, '0');
let nextPort = 18700;

function recordOf({ lid, qpNumber, psn, gid }) {
  const groups = new URL(`http://[${gid}]`).hostname
    .slice(1, -1)
    .split('::')
    .map((half) => half.split(':').filter(Boolean));
  const all = [...groups[0], ...Array(8 - groups.flat().length).fill('0'), ...(groups[1] ?? [])];
  return `${hex(lid, 4)}:${hex(qpNumber, 6)}:${hex(psn, 6)}:${all.map((group) => group.padStart(4, '0')).join('')}\0`;
}

function endpointIn(record, type) {
  const [lid, qpNumber, psn, gid] = record.replace('\0', '').split(':');
  const numbers = {
    lid: parseInt(lid, 16),
    qpNumber: parseInt(qpNumber, 16),
    psn: parseInt(psn, 16),
  };
  return {
    version: 1,
    type,
    ...numbers,
    gid: gid.match(/.{4}/g).join(':'),
    mtu: 1024,
    responderResources: 1,
  };
}

async function readBytes(socket, count) {
  let bytes;
  await eventually(() => (bytes = socket.read(count)) !== null);
  return String(bytes);
}

eachDeviceWith('unreliable', ({ device, host, peerHost, peerPort }) => {
  const [here, there] = hasSecondHost ? [host, peerHost] : ['127.0.0.1', '127.0.0.1'];

  describe.each(['rc', 'uc', 'ud', 'srq'])('ibv_%s_pingpong', (kind) => {
    const type = kind === 'srq' ? 'rc' : kind;
    const messages = { size: SIZE, count: 16 };
    let qp, command, port;

    beforeEach(async () => {
      const pd = own(rdma.openDevice(device)).createProtectionDomain();
      const receives =
        kind === 'srq' ? { srq: pd.createSharedReceiveQueue({ messages }) } : { messages };
      qp = await pd.createQueuePair({ type, ...receives });
      const { gids } = pd.context.queryPort(peerPort ?? qp.port);
      const gid = peerPort ? gids[0] : gids.findLast(({ gid }) => gid === qp.endpoint.gid);
      port = nextPort++;
      const flags = {
        d: device,
        i: peerPort ?? qp.port,
        g: gid.index,
        n: ROUNDS,
        s: SIZE,
        p: port,
        ...(kind === 'srq' && { q: 1 }),
      };
      command = [
        `ibv_${kind}_pingpong`,
        '-e',
        ...Object.entries(flags).flatMap(([flag, value]) => [`-${flag}`, String(value)]),
      ];
    });

    // The SRQ program always swaps 256 records, however few it uses.
    const records = kind === 'srq' ? 256 : 1;
    const tell = (socket) => socket.write(recordOf(qp.endpoint).repeat(records));
    const hear = async (socket) =>
      qp.connect(endpointIn((await readBytes(socket, RECORD * records)).slice(0, RECORD), type));

    async function play(leads, peer) {
      const incoming = qp.messages();
      for (let round = 0; round < ROUNDS; round++) {
        if (leads) await qp.send(Buffer.alloc(SIZE, round));
        const { data } = (await incoming.next()).value;
        expect(data).toHaveLength(SIZE);
        // It sends from the buffer that it has received into.
        if (leads) expect(data[SIZE - 1]).toBe(round);
        if (!leads) await qp.send(data);
      }
      expect(await peer.exited).toMatchObject({
        code: 0,
        stdout: expect.stringContaining(`${ROUNDS} iters`),
      });
    }

    test('as the server of a Node client', async () => {
      const peer = startPeer(command);
      await untilPeerShows(`ss -Htln sport = :${port}`, /LISTEN/);
      const socket = net.connect(port, there);
      tell(socket);
      await hear(socket);
      socket.end('done\0').resume();
      await play(true, peer);
    });

    test('as the client of a Node server', async () => {
      const server = net.createServer().listen(port, here);
      await once(server, 'listening');
      const peer = startPeer([...command, here]);
      const [socket] = await once(server, 'connection');
      server.close();
      await hear(socket);
      tell(socket);
      socket.resume();
      await play(false, peer);
    });
  });
});
