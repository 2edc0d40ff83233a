/** Preloaded into the doctor, it crashes one self-check's process and hangs another's. */
const FAULTS = {
  write() {
    process.stderr.write('a provider has\n```\nthe last word');
    process.kill(process.pid, 'SIGKILL');
  },
  read: () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0),
};

process.on('message', ({ name }) => FAULTS[name]?.());
