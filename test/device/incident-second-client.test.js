// librdmacm, 2010: the first client's completion queues were written into the listener's
// attributes, so a persistent server had none for its second client, and crashed.
const {
  anyDevice,
  echoServer,

  own,
  rdma,
  roundTrip,
  sized,
} = require('../support');

const IN_TURN = sized(20, 200);
const AT_ONCE = sized(20, 100);

anyDevice(({ host }) => {
  test(`a persistent server survives its second client, and ${IN_TURN - 2} more`, async () => {
    const { port, connections } = own(await echoServer(host));
    const queues = new Set();
    for (let i = 0; i < IN_TURN; i++) {
      const client = await rdma.connect({ host, port });
      expect(await roundTrip(client, `client ${i}`)).toBe(`client ${i}`);
      for (const conn of connections) queues.add(conn.qp.recvCq);
      await client.close();
    }
    expect(queues.size).toBe(IN_TURN);
  });

  test(`${AT_ONCE} clients at once each get completion queues of their own`, async () => {
    const { port, connections } = own(await echoServer(host));
    const dial = async () => own(await rdma.connect({ host, port, timeout: 60_000 }));
    const clients = await Promise.all(Array.from({ length: AT_ONCE }, dial));
    const replies = await Promise.all(clients.map((client, i) => roundTrip(client, String(i))));
    expect(replies).toEqual(clients.map((_, i) => String(i)));
    expect(new Set([...connections].map(({ qp }) => qp.recvCq)).size).toBe(AT_ONCE);
  });

  test("neither the caller's changes nor the device's grant reach later clients", async () => {
    const queuePair = { maxSendWr: 4, messages: { size: 64, count: 2 } };
    const { port, connections } = own(await echoServer(host, { queuePair }));
    await roundTrip(own(await rdma.connect({ host, port })), 'first');
    expect(queuePair).toEqual({ maxSendWr: 4, messages: { size: 64, count: 2 } });
    queuePair.maxSendWr = 2 ** 30;
    queuePair.messages.size = 1;
    expect(await roundTrip(own(await rdma.connect({ host, port })), 'second')).toBe('second');
    const [first, second] = [...connections].map(({ qp }) => [qp.capacity, qp.granted]);
    expect([second, second[0].maxSendWr]).toEqual([first, 4]);
  });
});
