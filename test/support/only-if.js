/** Defines tests that run only where `condition` holds, and are reported as skipped elsewhere. */
function onlyIf(condition, defineTests) {
  if (condition) defineTests();
  else describe.skip('not on this device or in this run', defineTests);
}

/** Before Node 24, a byte stream transfers even memory that is marked as untransferable. */
const byteStreamsTakeAnything = parseInt(process.versions.node) < 24;

module.exports = { byteStreamsTakeAnything, onlyIf };
