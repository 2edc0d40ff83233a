/** Picks the command, and turns whatever happens into output and an exit status. */
import { bench } from './bench';
import type { Command, Session } from './command';
import { devices } from './devices';
import { doctor } from './doctor';
import { Exit, exitStatusOf, failureOf, interruptedStatus, UsageError } from './exit';
import { commandHelp, programHelp } from './help';
import { lab } from './lab';
import { asksForHelp, readArguments } from './options';
import { ping } from './ping';
import { suggest } from './suggest';
import { packageVersion } from './version';

const COMMANDS: Command[] = [devices, doctor, ping, bench, lab];

export function findCommand(name: string | undefined): Command | undefined {
  return COMMANDS.find((command) => command.name === name);
}

function unknownWord(word: string): UsageError {
  const bare = word.replace(/^-+/, '');
  const names = COMMANDS.map(({ name }) => name);
  if (bare === word || names.includes(bare)) {
    const advice = suggest(bare, [...names, 'help', 'version']);
    return new UsageError(`Unknown command '${word}'. ${advice}`);
  }
  const advice = suggest(bare, ['help', 'version'], '--');
  return new UsageError(`Unknown option ${word}. ${advice} Other options follow the command.`);
}

function runWithoutCommand([word, topic = '']: string[], { terminal }: Session): number {
  if (word === undefined) {
    terminal.print(...programHelp(COMMANDS, terminal));
    return Exit.usage;
  }
  if (['--version', '-V', '-v', 'version'].includes(word)) {
    terminal.print(packageVersion());
  } else if (['--help', '-h', 'help'].includes(word)) {
    const command = findCommand(topic);
    if (command === undefined && !/^(-|(help|version)?$)/.test(topic)) throw unknownWord(topic);
    terminal.print(...(command ? commandHelp(command, terminal) : programHelp(COMMANDS, terminal)));
  } else {
    throw unknownWord(word);
  }
  return Exit.success;
}

/** Gives the exit status, and never rejects. */
export async function runProgram(argv: string[], session: Session): Promise<number> {
  const { terminal } = session;
  const command = findCommand(argv[0]);
  const program = command ? `node-rdma ${command.name}` : 'node-rdma';
  const wraps = command?.wrapperFailureStatus !== undefined;
  let json = false;
  try {
    if (command === undefined) return runWithoutCommand(argv, session);
    if (asksForHelp(argv.slice(1), command.options, wraps)) {
      terminal.print(...commandHelp(command, terminal));
      return Exit.success;
    }
    const args = readArguments(argv.slice(1), command.options, wraps);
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
