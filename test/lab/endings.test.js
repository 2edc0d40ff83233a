const fs = require('node:fs');
const path = require('node:path');
const { setTimeout: sleep } = require('node:timers/promises');
const { findProgram } = require('../../dist/lib/lab/packages');
const { BOOT_TIMEOUT, runScript, startLab, temporaryFolder } = require('./harness');

jest.setTimeout(BOOT_TIMEOUT);
const cwd = temporaryFolder();

function qemuOf({ pid }) {
  const children = fs.readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').match(/\d+/g) ?? [];
  return children.find(isRunningQemu);
}

function isRunningQemu(pid) {
  try {
    return fs.readFileSync(`/proc/${pid}/cmdline`, 'utf8').split('\0')[0].includes('qemu');
  } catch {
    return false;
  }
}

test('a guest that crashes while booting is booted again', async () => {
  // The race cannot be provoked, so the first QEMU is a script that prints its report.
  const folder = fs.mkdtempSync(path.join(cwd, 'qemu-'));
  const real = findProgram('qemu-system-x86_64');
  const script = `#!/bin/bash
      mkdir ${folder}/crashed 2>/dev/null || exec ${real} "$@"
      [[ $* =~ id=console,fd=([0-9]+) ]] && echo '[ 3.3] Oops: int3' >&"\${BASH_REMATCH[1]}"`;
  fs.writeFileSync(`${folder}/qemu-system-x86_64`, script, { mode: 0o755 });
  const env = {
    ...process.env,
    PATH: `${folder}:${process.env.PATH}`,
    RDMA_LAB_ACCELERATOR: 'tcg',
  };
  const { status, stdout, stderr } = await startLab(['echo', 'up'], { env }).ended;
  expect([status, String(stdout)]).toEqual([0, 'up\n']);
  expect(String(stderr)).toMatch(/crashed while booting; trying again/);
});

test('a signal reaches the command, and a second one kills it', async () => {
  const script = 'trap "echo caught" INT; echo ready; while :; do sleep 1; done';
  const lab = startLab(['sh', '-c', script], { cwd });
  await lab.printed('ready');
  lab.child.kill('SIGINT');
  await lab.printed('caught');
  await sleep(600);
  lab.child.kill('SIGHUP');
  expect((await lab.ended).status).toBe(137);
});

test('a guest that does not answer a signal is killed after the grace period', async () => {
  const lab = startLab(['sh', '-c', 'echo ready; sleep 1000'], { cwd });
  await lab.printed('ready');
  const qemu = qemuOf(lab.child);
  process.kill(Number(qemu), 'SIGSTOP');
  lab.child.kill('SIGTERM');
  expect((await lab.ended).status).toBe(137);
  expect(isRunningQemu(qemu)).toBe(false);
});

test('a timeout is a failure, and what was written is kept', async () => {
  const script = 'exec > kept; uname -r; ls /sys/class/infiniband; nproc; echo $ONLY; sleep 1000';
  const options = { cwd, timeout: 3000, cpus: 1, memory: 512, env: { ONLY: 'this' } };
  const { error } = await runScript(script, options);
  expect(error.message).toBe('The command did not end within 3000 ms, and was killed.');
  expect(fs.readFileSync(path.join(cwd, 'kept'), 'utf8')).toMatch(
    /^6\.12\..*\nrxe0\nsiw0\n1\nthis\n$/,
  );
});

test("a kernel panic fails with the kernel's report", async () => {
  const lab = startLab(['sh', '-c', 'echo c > /proc/sysrq-trigger'], { cwd });
  const { status, stderr } = await lab.ended;
  expect(status).toBe(125);
  expect(String(stderr)).toMatch(/kernel crashed:[^]*sysrq triggered crash[^]*Call Trace/);
});

test('a missing command gives 127, also from a root folder that is not shared', async () => {
  const { status, stderr } = await startLab(['no-such=command'], { cwd: '/' }).ended;
  expect(status).toBe(127);
  expect(String(stderr)).toMatch(/\/ cannot be shared[^]*no-such=command: No such file/);
});

test('a reader that leaves ends the command with SIGPIPE', async () => {
  const lab = startLab(['yes'], { cwd });
  await lab.printed('y');
  lab.child.stdout.destroy();
  expect((await lab.ended).status).toBe(141);
});

test.each([
  ['SIGTERM', 143],
  ['SIGKILL', null],
])('%s during the boot leaves no QEMU', async (signal, status) => {
  const lab = startLab(['sleep', '1000'], { cwd });
  let qemu;
  while (!(qemu = qemuOf(lab.child))) await sleep(50);
  lab.child.kill(signal);
  expect((await lab.ended).status).toBe(status);
  for (let tries = 0; tries < 40 && isRunningQemu(qemu); tries++) await sleep(50);
  expect(isRunningQemu(qemu)).toBe(false);
});
