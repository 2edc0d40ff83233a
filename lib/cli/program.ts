/** Picks the command, and turns whatever happens into output and an exit status. */
import { bench } from './bench';
import type { Command, Session } from './command';
import { devices } from './devices';
import { doctor } from './doctor';
import { Exit, exitStatusOf, failureOf, interruptedStatus, UsageError } from './exit';
import { lab } from './lab';
import { parse } from './parser';
import { ping } from './ping';
import { sim } from './sim';
import { softRoce } from './soft-roce';

const COMMANDS: Command[] = [devices, doctor, ping, bench, sim, lab, softRoce];

export function findCommand(name: string | undefined): Command | undefined {
  return COMMANDS.find((command) => command.name === name);
}

/** Gives the exit status, and never rejects. */
export async function runProgram(argv: string[], session: Session): Promise<number> {
  const { terminal } = session;
  const command = findCommand(argv[0]);
  const program = command ? `node-rdma ${command.name}` : 'node-rdma';
  const wraps = command?.wrapperFailureStatus !== undefined;
  let json = false;
  try {
    const args = parse(argv, COMMANDS, terminal);
    if (command === undefined || args === undefined)
      return argv.length === 0 ? Exit.usage : Exit.success;
    json = args.given.has('json');
    return await command.run(args, session);
  } catch (error) {
    if (session.signal.aborted && !wraps) return interruptedStatus(session.signal);
    const failure = failureOf(error);
    terminal.complain(`${program}: ${failure.message}`);
    if (error instanceof UsageError) terminal.complain(`See ${program} --help.`);
    else if (json) terminal.printJson({ error: failure });
    return command?.wrapperFailureStatus ?? exitStatusOf(error);
  } finally {
    terminal.clearProgress();
  }
}
