/** For child processes that run out of file descriptors on purpose. Start them with FEW_FILES. */
const { closeSync, openSync } = require('node:fs');

const FEW_FILES = { prefix: ['prlimit', '--nofile=128'] };

/** Runs `call` while the process has only `spare` descriptors left. */
async function withSpareDescriptors(spare, call) {
  const taken = [];
  try {
    for (;;) taken.push(openSync('/dev/null'));
  } catch (error) {
    if (error.code !== 'EMFILE') throw error;
  }
  taken.splice(0, spare).forEach((descriptor) => closeSync(descriptor));
  try {
    return await call();
  } finally {
    taken.forEach((descriptor) => closeSync(descriptor));
  }
}

/** Runs `call` with 0, 1, 2... descriptors to spare until it succeeds, and gives the failures. */
async function failuresUntilEnough(call) {
  const failures = [];
  for (let spare = 0; spare < 32; spare++) {
    try {
      return { failures, result: await withSpareDescriptors(spare, call) };
    } catch ({ code, errno, message }) {
      failures.push({ spare, code, errno, message });
    }
  }
  return { failures };
}

module.exports = { failuresUntilEnough, FEW_FILES, withSpareDescriptors };
