/** Defines tests that run only where `condition` holds, and are reported as skipped elsewhere. */
function onlyIf(condition, defineTests) {
  if (condition) defineTests();
  else describe.skip('not on this device or in this run', defineTests);
}

module.exports = { onlyIf };
