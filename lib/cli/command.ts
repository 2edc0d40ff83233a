import type { Arguments, Options } from './options';
import type { Terminal } from './terminal';

export interface Session {
  terminal: Terminal;
  /** Fires on Ctrl-C and when stdout closes. Its reason is the name of a signal. */
  signal: AbortSignal;
}

export interface Command<Table extends Options = Options> {
  name: string;
  summary: string;
  /** The forms of its arguments. */
  usage: string[];
  /** As commander writes it, such as `[DEVICE]`. */
  operands: string;
  description: string;
  options: Table;
  examples: string[];
  exitStatuses: string;
  /**
   * For a command that runs another program. That program gets the signals, the streams and the
   * ordinary exit statuses, so the command's own failures all end with this one.
   */
  wrapperFailureStatus?: number;
  /** Gives the exit status. */
  run(args: Arguments<Table>, session: Session): number | Promise<number>;
}
