// A peer can write, and close, before this side has learnt that the handshake is over.
const { once } = require('node:events');
const { intercept, loseEstablishedEvents } = require('../support/injection');
const { readAll, streamKit } = require('../support/streams');
const { eachDevice, eachDeviceButIwarp, rdmaNet, sleep } = require('../support');

/** Holds back the end of the handshake on the side that makes this call. */
function delayReturnOf(call) {
  intercept(call, async (original, ...args) => {
    await original(...args);
    await sleep(300);
  });
}

const writeAndLeave = (socket) => socket.write('last words', () => socket.destroy());

async function whatTheServerReads({ connect, serve }) {
  const { server, port } = await serve();
  const client = connect(port).on('connect', () => writeAndLeave(client));
  const refused = once(server, 'requestError').then(([error]) => Promise.reject(error));
  const [peer] = await Promise.race([once(server, 'connection'), refused]);
  return String(await readAll(peer));
}

eachDevice(({ host }) => {
  test('a server reads what a client wrote before leaving, however late its accept ends', async () => {
    delayReturnOf('accept');
    expect(await whatTheServerReads(streamKit(rdmaNet, host))).toBe('last words');
  });
});

// On iWARP the server sends nothing until the client has, and the handshake cannot lose a message.
eachDeviceButIwarp(({ host }) => {
  test('a client reads what a server wrote before leaving, however late its connect ends', async () => {
    delayReturnOf('establish');
    const { connect, serve } = streamKit(rdmaNet, host);
    const { port } = await serve(writeAndLeave);
    expect(String(await readAll(connect(port)))).toBe('last words');
  });

  test("a client's disconnection stands in for a last handshake message that was lost", async () => {
    loseEstablishedEvents();
    expect(await whatTheServerReads(streamKit(rdmaNet, host))).toBe('last words');
  });
});
