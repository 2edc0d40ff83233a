/** Ties the program to this process: its streams, its signals and its exit status. */
import { ignore } from '../core/errors';
import { exitStatusFor, interceptSignals } from '../lab/signals';
import { Exit } from './exit';
import { findCommand, runProgram } from './program';
import { Terminal } from './terminal';

export async function runAsProcess(argv: string[]): Promise<void> {
  const terminal = new Terminal(process);
  const stop = new AbortController();
  process.stderr.on('error', ignore);
  process.stdout.on('error', (error: NodeJS.ErrnoException) => {
    // A reader that has left wants no more. Anything else, such as a full disk, lost output.
    if (error.code !== 'EPIPE' && !stop.signal.aborted) {
      terminal.complain(`node-rdma: Cannot write the output: ${error.message}.`);
      process.once('exit', (status) => (process.exitCode = status || Exit.failure));
    }
    stop.abort('SIGPIPE');
  });

  const forwardsSignals = findCommand(argv[0])?.wrapperFailureStatus !== undefined;
  const releaseSignals = forwardsSignals
    ? ignore
    : interceptSignals((signal) => {
        if (stop.signal.aborted) process.exit(exitStatusFor(signal));
        stop.abort(signal);
      });
  process.exitCode = await runProgram(argv, { terminal, signal: stop.signal });
  releaseSignals();
}
