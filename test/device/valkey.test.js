/** Against a scripted server, for what the real one never does. test/interop has that. */
const { once } = require('node:events');
const { connect, Connector } = require('../../dist/lib/net/valkey');
const { errorOf, historyOf, readAll, track } = require('../support/streams');
const { eachDevice, eventually, own, patternOf, rdma, testLogic } = require('../support');
const { onlyIf } = require('../support/only-if');

function command(code, { address = 0n, length = 0, rkey = 0 } = {}) {
  const bytes = Buffer.alloc(32);
  bytes.writeUInt16BE(code);
  bytes.writeBigUInt64BE(address, 16);
  bytes.writeUInt32BE(length, 24);
  bytes.writeUInt32BE(rkey, 28);
  return bytes;
}

eachDevice(({ host, capabilities }) => {
  onlyIf(!capabilities.immediateData, () => {
    test('a device without immediate data is refused, before it dials', async () => {
      const listener = own(await rdma.listen({ host, port: 0 }));
      const error = await errorOf(connect({ host, port: listener.address().port }));
      expect([error.code, listener.pending]).toEqual(['ERR_RDMA_UNSUPPORTED', 0]);
    });
  });

  onlyIf(capabilities.immediateData, () => {
    async function script() {
      const listener = own(
        await rdma.listen({ host, port: 0, queuePair: { messages: { size: 32, count: 16 } } }),
      );
      const socket = track(
        connect({ host, port: listener.address().port, receiveBufferSize: 4096 }),
      );
      const server = own(await listener.getRequest());
      await server.accept();
      const messages = server.messages();
      const next = async () => (await messages.next()).value;
      const offer = (await next()).data;
      expect(offer.subarray(0, 16)).toEqual(command(3).subarray(0, 16));
      const fields = {
        address: offer.readBigUInt64BE(16),
        length: offer.readUInt32BE(24),
        rkey: offer.readUInt32BE(28),
      };
      return { socket, server, next, offer, remote: new rdma.RemoteRegion(fields) };
    }

    test('each buffer fills exactly and is offered again, and a disconnection is the end', async () => {
      const { socket, server, next, offer, remote } = await script();
      const data = patternOf(5000);
      const inbox = server.pd.allocate(3000, { remoteWrite: true });
      socket.write(data);
      for (const [start, end] of [
        [0, 3000],
        [3000, 5000],
      ]) {
        await server.send(command(3, inbox.remote));
        expect((await next()).immediate).toBe(end - start);
        expect(inbox.buffer.subarray(0, end - start)).toEqual(data.subarray(start, end));
      }

      const [received, history] = [readAll(socket), historyOf(socket)];
      await server.send(command(2));
      await server.write(data.subarray(0, 96), remote);
      await server.write(data.subarray(96, 4096), remote.slice(96), { immediate: 4096 });
      expect((await next()).data).toEqual(offer);
      await server.write(data.subarray(4096), remote, { immediate: 904 });
      await server.close();
      expect([(await received).equals(data), await history]).toEqual([
        true,
        ['end', 'close false'],
      ]);
    });

    test('end() disconnects once the server has answered for every write', async () => {
      const { socket, server, next, remote } = await script();
      await server.send(command(3, server.pd.allocate(100, { remoteWrite: true }).remote));
      const [history, replies] = [historyOf(socket.end('PING')), readAll(socket)];
      expect([(await next()).immediate, (await next()).data]).toEqual([4, command(0)]);
      await eventually(() => socket.stats().outstandingSends === 0);
      expect(server.state).toBe('connected');
      await server.send(command(0));
      expect((await next()).data).toEqual(command(0));
      await server.write(Buffer.from('+PONG'), remote, { immediate: 5 });
      await server.send(command(0));
      expect(String(await replies)).toBe('+PONG');
      expect([(await history).slice(-2), await server.closed]).toEqual([
        ['end', 'close false'],
        undefined,
      ]);
    });

    test('QUIT stays here: the replies before it arrive, and then +OK and the end', async () => {
      const { socket, server, next, offer, remote } = await script();
      const inbox = server.pd.allocate(100, { remoteWrite: true });
      await server.send(command(3, inbox.remote));
      const [received, history] = [readAll(socket), historyOf(socket)];
      socket.end('GET a\r\nQUIT\r\n');
      const [get, name] = inbox.buffer
        .toString('latin1', 0, (await next()).immediate)
        .split('\r\n');
      // The buffer fills in the middle of the answer.
      const reply = `+${'a'.repeat(4080)}\r\n`;
      const said = Buffer.from(
        `${reply}-ERR unknown command '${name}', with args beginning with: \r\n`,
      );
      await server.write(said.subarray(0, 4096), remote, { immediate: 4096 });
      expect((await next()).data).toEqual(offer);
      await server.write(said.subarray(4096), remote, { immediate: said.length - 4096 });
      expect([get, String(await received), (await history).slice(-2), await server.closed]).toEqual(
        ['GET a', `${reply}+OK\r\n`, ['end', 'close false'], undefined],
      );
    });

    test.each([
      ['unknown command 9', (server) => server.send(command(9))],
      ['a command of 31 bytes', (server) => server.send(command(2).subarray(1))],
      ['an empty buffer', (server) => server.send(command(3))],
      ['features unasked', (server) => server.send(command(0))],
      [
        '4097 bytes with room for 4096',
        (server, remote) => server.write(Buffer.of(1), remote, { immediate: 4097 }),
      ],
    ])('%s is EPROTO', async (fault, misbehave) => {
      const { socket, server, remote } = await script();
      misbehave(server, remote).catch(() => {});
      expect(await errorOf(socket)).toMatchObject({
        code: 'EPROTO',
        message: expect.stringContaining(fault),
      });
    });

    test('the connector refuses TLS, and gives up a connection in the making', async () => {
      expect(() => new Connector({ tls: {} })).toThrow('does not support the option tls');
      expect(() => Connector.with({ fallback: 'udp' })).toThrow('fallback must be');
      const connector = new Connector({ host, port: 1 });
      const socket = await connector.connect();
      connector.disconnect();
      expect(await once(socket, 'close')).toEqual([false]);
    });

    testLogic(
      "with a fallback, a silent RDMA port leads to TCP within the client's own timeout",
      async () => {
        const { Redis } = require('ioredis');
        const silent = own(
          await rdma.listen({ host, port: 0, admit: () => new Promise(() => {}) }),
        );
        const { port } = silent.address();
        const server = require('node:net').createServer(track).listen(port, host);
        const client = new Redis({
          ...{ host, port, connectTimeout: 6000, retryStrategy: null },
          Connector: Connector.with({ fallback: 'tcp' }),
        });
        await once(client, 'connect');
        expect(client.stream.transport).toBe('tcp');
        client.on('error', () => {}).disconnect();
        server.close();
      },
    );
  });
});
