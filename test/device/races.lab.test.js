/** Races in the drivers, which scheduling makes certain. */
const { existsSync, readFileSync } = require('node:fs');
const { eachDevice, inChild, shell, startScenario } = require('../support');

const PREEMPTION = '/sys/kernel/debug/sched/preempt';
const WORKER_CPUS = '/sys/devices/virtual/workqueue/cpumask';

/** Puts the kernel's workers on CPU 0, where a waking thread takes over even within a system call. */
async function onOnePreemptibleCpu(run) {
  if (!existsSync(PREEMPTION)) shell('mount -t debugfs none /sys/kernel/debug');
  const mode = /\((\w+)\)/.exec(readFileSync(PREEMPTION, 'utf8'))[1];
  const cpus = readFileSync(WORKER_CPUS, 'utf8').trim();
  shell(`echo full > ${PREEMPTION}; echo 1 > ${WORKER_CPUS}`);
  try {
    return await run();
  } finally {
    shell(`echo ${mode} > ${PREEMPTION}; echo ${cpus} > ${WORKER_CPUS}`);
  }
}

const LAST = ['taskset', '-c', '0', 'chrt', '--idle', '0'];
const FIRST = ['taskset', '-c', '0', 'chrt', '--fifo', '1'];

function acceptRace({ host }) {
  test("a message sent before the peer's accept has returned is delivered", async () => {
    const serve = async ({ echoServer }, host) => console.log((await echoServer(host)).port);
    const dial = async ({ rdma, roundTrip, sleep }, to) => {
      const replies = [];
      for (let i = 0; i < 5; i++) {
        const conn = await rdma.connect(to);
        replies.push(
          await Promise.race([roundTrip(conn, 'x'), sleep(5000, 'lost', { ref: false })]),
        );
        await conn.close();
      }
      return replies.join('');
    };
    const replies = await onOnePreemptibleCpu(async () => {
      const [port] = await startScenario(serve, host, { prefix: LAST }).printed(/\d+/);
      return inChild(dial, { host, port: Number(port) }, { prefix: FIRST });
    });
    expect(replies).toBe('xxxxx');
  });
}

function acknowledgementRace({ host }) {
  test('a send succeeds though its receiver closes as soon as it has the message', async () => {
    const receive = async ({ rdma, MESSAGES }, host) => {
      const listener = await rdma.listen({ host, port: 0, queuePair: MESSAGES });
      console.log(listener.address().port);
      for await (const conn of listener) {
        await conn.accept();
        await conn.messages().next();
        await conn.close();
      }
    };
    const send = async ({ rdma }, to) => {
      const outcomes = [];
      for (let i = 0; i < 10; i++) {
        const conn = await rdma.connect(to);
        outcomes.push(await conn.send(Buffer.from('x')).then(() => 'sent', String));
        await conn.closed;
      }
      return outcomes;
    };
    const outcomes = await onOnePreemptibleCpu(async () => {
      const [port] = await startScenario(receive, host, { prefix: FIRST }).printed(/\d+/);
      return inChild(send, { host, port: Number(port) }, { prefix: LAST });
    });
    expect(outcomes).toEqual(Array(10).fill('sent'));
  });
}

eachDevice(acceptRace, ({ iwarp }) => iwarp);
eachDevice(acknowledgementRace, ({ iwarp }) => !iwarp);
