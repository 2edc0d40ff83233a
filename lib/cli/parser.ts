/** The commands and their help, as commander's. */
import { Command as Parser, CommanderError } from 'commander';
import type { Command } from './command';
import { UsageError } from './exit';
import { type Arguments, argumentsOf, declareOptions, type Options } from './options';
import type { Terminal } from './terminal';
import { packageVersion } from './version';

const DESCRIPTION =
  "Inspect, test and measure RDMA, on this machine's devices or on software ones.";
const VERSION_WORDS = ['-v', 'version'];

function section(terminal: Terminal, heading: string, lines: string[]): string {
  return ['', terminal.paint('bold', `${heading}:`), ...lines.map((line) => `  ${line}`)].join(
    '\n',
  );
}

function declareCommand(program: Parser, command: Command, terminal: Terminal): Parser {
  const invocation = (rest: string): string => `node-rdma ${command.name} ${rest}`.trimEnd();
  const [usage, ...others] = command.usage;
  const parser = program
    .command(command.name)
    .summary(command.summary)
    .description(command.description.replaceAll('\n', ' '))
    .usage([usage, ...others.map(invocation)].join('\n       '))
    .passThroughOptions(command.wrapperFailureStatus !== undefined)
    .addHelpText('after', section(terminal, 'Examples', command.examples.map(invocation)))
    .addHelpText('after', section(terminal, 'Exit status', command.exitStatuses.split('\n')));
  if (command.operands) parser.argument(command.operands);
  declareOptions(parser, command.options);
  return parser;
}

/** Gives the arguments of the command, or undefined if it has printed the help or the version. */
export function parse(
  [first, ...rest]: string[],
  commands: Command[],
  terminal: Terminal,
): Arguments<Options> | undefined {
  const print = (text: string): void => terminal.print(text.trimEnd());
  const program = new Parser('node-rdma')
    .description(DESCRIPTION)
    .version(packageVersion(), '-V, --version', 'Show the version')
    .helpOption('-h, --help', 'Show this help')
    .enablePositionalOptions()
    .exitOverride()
    .configureHelp({
      styleTitle: (title) => terminal.paint('bold', title),
      subcommandTerm: (each) => each.name(),
    })
    .configureOutput({
      writeOut: print,
      writeErr: print,
      outputError() {}, // It is thrown too.
      getOutHelpWidth: () => terminal.columns,
      getOutHasColors: () => true, // The terminal has decided that.
    });
  let result;
  for (const command of commands) {
    const parser = declareCommand(program, command, terminal);
    parser.action(() => void (result = argumentsOf(parser, command.options)));
  }
  const topic = rest.filter((word) => !/^(-|help$|version$)/.test(word)).slice(0, 1);
  const asksForHelp = [undefined, 'help', '--help', '-h'].includes(first);
  // Asked for help on a command that does not exist, commander would give the program's.
  const isTypo = topic.length > 0 && !commands.some(({ name }) => name === topic[0]);
  let words = [VERSION_WORDS.includes(first) ? '--version' : first, ...rest];
  if (asksForHelp) words = isTypo ? topic : [...topic, '--help'];
  try {
    program.parse(words, { from: 'user' });
  } catch (error) {
    if (!(error instanceof CommanderError)) throw error;
    if (error.exitCode !== 0) throw new UsageError(error.message.replace(/^error: /, ''));
  }
  return result;
}
