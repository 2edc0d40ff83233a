/** Shows a failure when it happens, and fails a run that leaves something open. */
const EXIT_PATIENCE_MS = 20_000;
const LINES_SHOWN = 12;

module.exports = class Reporter {
  onTestCaseResult(_, { status, fullName, failureMessages }) {
    if (status !== 'failed') return;
    const lines = failureMessages.join('\n').split('\n').slice(0, LINES_SHOWN);
    // Jest holds back what is written to process.stderr, for a test that may block the event loop.
    require('node:fs').writeSync(2, `FAILED ${fullName}\n    ${lines.join('\n    ')}\n`);
  }

  onRunComplete() {
    setTimeout(() => {
      console.error(`FAILED: the tests left open ${process.getActiveResourcesInfo().join(', ')}`);
      process.exit(1);
    }, EXIT_PATIENCE_MS).unref();
  }
};
