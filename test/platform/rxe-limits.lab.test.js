// What docs/support.md says of Soft-RoCE. Stock rping shows that a limit is the kernel's.
const { batch } = require('../../dist/lib/lab/shell');
const { eventually, shell, start, startScenario, takeBaseline } = require('../support');

const TIMED_OUT = 124;
const inside = (namespace) => (namespace ? ['ip', 'netns', 'exec', namespace] : []);

/** Gives the client's exit status. */
async function rping(host, serverSide, clientSide) {
  const server = start([...inside(serverSide), 'rping', '-s', '-a', host, '-C', '1']);
  const listeners = [...inside(serverSide), 'rdma res show cm_id'].join(' ');
  await eventually(() => /LISTEN.*rping/.test(shell(listeners)));
  const client = [...inside(clientSide), 'timeout', '5', 'rping', '-c', '-a', host, '-C', '1'];
  const { code } = await start(client).exited;
  server.child.kill('SIGKILL');
  await server.exited;
  return code;
}

function untilGid(device, ending, namespace) {
  const gids = `${inside(namespace).join(' ')} sh -c 'cat /sys/class/infiniband/${device}/ports/1/gids/?'`;
  return eventually(() => shell(`${gids} 2> /dev/null || true`).includes(ending));
}

test('after its link has flapped, a device takes no connection until it is added again', async () => {
  const host = '198.18.7.1';
  const add = 'rdma link add rxe5 type rxe netdev flap';
  shell(`ip link add flap up type dummy; ip address add ${host}/24 dev flap; ${add}`);
  const statuses = [];
  for (const change of [
    'ip link set flap down; sleep 1; ip link set flap up',
    `rdma link delete rxe5; ${add}`,
  ]) {
    shell(change);
    await untilGid('rxe5', 'c612:0701');
    statuses.push(await rping(host));
  }
  shell('rdma link delete rxe5; ip link delete flap');
  takeBaseline();
  expect(statuses).toEqual([TIMED_OUT, 0]);
});

test('macvlans in two namespaces connect only if each has a device of its own', async () => {
  const host = '198.18.3.2';
  shell('ip link add trunk up type dummy; rdma link add rxe6 type rxe netdev trunk');
  for (const n of [2, 3]) {
    const commands = [`address add 198.18.3.${n}/24 dev net`, 'link set net up', 'link set lo up'];
    shell(`ip netns add pod${n}
      ip link add link trunk name net netns pod${n} type macvlan mode bridge
      ${batch(`ip -n pod${n}`, commands)}`);
    await untilGid('rxe6', `c612:030${n}`, `pod${n}`);
  }
  const throughParent = await rping(host, 'pod2', 'pod3');

  shell('rdma link delete rxe6');
  for (const n of [2, 3]) {
    shell(`ip netns exec pod${n} rdma link add rxe${n} type rxe netdev net`);
    await untilGid(`rxe${n}`, `c612:030${n}`, `pod${n}`);
  }
  const serve = async ({ echoServer }, host) => (await echoServer(host)).port;
  const server = startScenario(serve, host, { prefix: inside('pod2') });
  const call = async ({ rdma, roundTrip }, target) => {
    const conn = await rdma.connect(target);
    return roundTrip(conn, conn.device).finally(() => conn.close());
  };
  const port = Number((await server.printed(/^\d+$/m))[0]);
  const reply = await startScenario(call, { host, port }, { prefix: inside('pod3') }).result();
  server.child.kill('SIGKILL');
  await server.exited;
  shell(`for n in 2 3; do ip netns exec pod$n rdma link delete rxe$n; ip netns delete pod$n; done
    ip link delete trunk`);
  takeBaseline();
  expect([throughParent, reply]).toEqual([TIMED_OUT, 'rxe3']);
});
