const { Readable } = require('node:stream');
const { BOOT_TIMEOUT, runScript, startLab, temporaryFolder } = require('./harness');

jest.setTimeout(BOOT_TIMEOUT);
const cwd = temporaryFolder();
const DELAY_MS = 20;

const linesOf = (host, output) =>
  Array.from(
    String(output).matchAll(RegExp(`^\\[host ${host}\\] (.*)$`, 'gm')),
    ([, line]) => line,
  );

describe('two hosts, with their own kernels and a poor wire', () => {
  const SCRIPT = `
echo "$RDMA_LAB_HOST $RDMA_LAB_BOOT $(hostname) $(uname -r | cut -d. -f1,2) [$(cat)]"
ip -brief address show roce0 | tr -s ' '
ip route | cut -d' ' -f1 | xargs
/run/lab/busybox ping -c 200 -i 0.01 -W 2 rxe0.host$((3 - RDMA_LAB_HOST)).lab | tail -2
printf 'no line end' >&2`;
  let result;

  beforeAll(async () => {
    const options = `--hosts 2 --kernel 6.1,6.12 --loss 10% --delay ${DELAY_MS}ms`.split(' ');
    const lab = startLab([...options, 'sh', '-c', SCRIPT], { cwd });
    Readable.from('input').pipe(lab.child.stdin);
    result = await lab.ended;
  });

  test('each runs the command, and only the first gets the input', () => {
    expect(result.status).toBe(0);
    expect([1, 2].map((host) => linesOf(host, result.stdout)[0])).toEqual([
      '1 1 host1 6.1 [input]',
      '2 1 host2 6.12 []',
    ]);
  });

  test('every line has its label', () => {
    expect(String(result.stdout)).not.toMatch(/^(?!\[host [12]\] )./m);
    expect([1, 2].map((host) => linesOf(host, result.stderr))).toEqual(
      Array(2).fill(['no line end']),
    );
  });

  test.each([1, 2])('host %i has its number in its addresses, and no way out', (host) => {
    const [, addresses, routes] = linesOf(host, result.stdout);
    expect(addresses).toContain(`192.0.2.${host}/24 2001:db8:1::${host}/64 fe80::${host}/64`);
    expect(routes).toBe(host === 1 ? '192.0.2.0/24' : '192.0.2.0/24 198.51.100.0/24');
  });

  test.each([1, 2])('packets of host %i are delayed both ways, and some are lost', (host) => {
    const [counts, times] = linesOf(host, result.stdout).slice(3);
    const answered = Number(/(\d+) packets received/.exec(counts)[1]);
    expect(answered).toBeGreaterThan(0);
    expect(answered).toBeLessThan(200);
    expect(Number(/= ([\d.]+)/.exec(times)[1])).toBeGreaterThanOrEqual(2 * DELAY_MS);
  });
});

test("one host's failure stops the other, and is the run's", async () => {
  const script = '[ $RDMA_LAB_HOST = 2 ] && exit 9; sleep 1000';
  const { status, stderr } = await runScript(script, { cwd, hosts: 2 });
  expect(status).toBe(9);
  expect(stderr).toContain('host 2 ended with status 9; stopping host 1');
});

test('a crash of one kernel fails the run, though the other host has ended well', async () => {
  const script = `[ $RDMA_LAB_HOST = 1 ] && exit; sleep 2; echo c > /proc/sysrq-trigger`;
  const { error } = await runScript(script, { cwd, hosts: 2 });
  expect(error.message).toMatch(/kernel of host 2 crashed:[^]*sysrq triggered crash/);
});

test('a host can be switched off and on, and can reboot or switch off by itself', async () => {
  const script = `
busybox=/run/lab/busybox
answers() { $busybox ping -c 1 -W 1 192.0.2.2 > /dev/null; }
case $RDMA_LAB_HOST.$RDMA_LAB_BOOT in
  2.1) sleep 1000 ;;
  2.2) $busybox reboot -f ;;
  2.3) echo third boot | $busybox nc 192.0.2.1 99 -w 1; $busybox poweroff -f ;;
esac
until answers; do :; done
lab-power off 3 2>&1; echo $?
lab-power off 2
answers || echo silent
lab-power on 2
$busybox nc -l -p 99 < /dev/null`;
  const { status, stdout, stderr } = await runScript(script, { cwd, hosts: 2, timeout: 200_000 });
  expect(linesOf(1, stdout)).toEqual(['usage: lab-power off|on 1|2', '2', 'silent', 'third boot']);
  expect([status, stderr.match(/host 2 is off/g).length]).toEqual([0, 2]);
});
