/** A command's options: one table gives the parser, the types and the help. */
import { parseArgs } from 'node:util';
import { UsageError } from './exit';
import { nearest, suggest } from './suggest';
import type { Reader } from './values';

export interface Option {
  help: string;
  short?: string;
  /** Without it, the option is a flag. */
  value?: { name: string; read: Reader<unknown> };
  /** As it would be typed. */
  default?: string;
  /** The side of a two-sided command to which it applies. */
  role?: Role;
}

export type Role = 'client' | 'server';
export type Options = Record<string, Option>;

export type Values<Table extends Options> = {
  [Name in keyof Table]: Table[Name] extends { value: { read: Reader<infer T> } }
    ? Table[Name] extends { default: string }
      ? T
      : T | undefined
    : boolean;
};

export interface Arguments<Table extends Options> {
  values: Values<Table>;
  /** The names of the options that were typed. */
  given: Set<string>;
  operands: string[];
}

export const HELP = { short: 'h', help: 'Show this help' } satisfies Option;
export const JSON_OUTPUT = { help: 'Print JSON' } satisfies Option;

interface OptionToken {
  name: string;
  rawName: string;
  index: number;
  value: string | undefined;
  inlineValue: boolean | undefined;
}

/** `endAtOperand` leaves all from the first operand on unread, as another program's arguments. */
function split(
  args: string[],
  table: Options,
  endAtOperand: boolean,
): { tokens: OptionToken[]; operands: string[] } {
  const types = Object.entries(table).map(
    ([name, { short, value }]) =>
      [name, { type: value ? 'string' : 'boolean', ...(short && { short }) }] as const,
  );
  // Not strict, because its own errors suggest nothing.
  const parsed = parseArgs({
    args,
    options: Object.fromEntries(types),
    strict: false,
    tokens: true,
  });
  const end = endAtOperand ? parsed.tokens.find(({ kind }) => kind === 'positional') : undefined;
  return {
    tokens: parsed.tokens.flatMap((token) =>
      token.kind === 'option' && token.index < (end?.index ?? Infinity) ? [token] : [],
    ),
    operands: end ? args.slice(end.index) : parsed.positionals,
  };
}

export function asksForHelp(args: string[], table: Options, endAtOperand: boolean): boolean {
  return split(args, { ...table, help: HELP }, endAtOperand).tokens.some(
    ({ index }) => args[index] === '--help' || args[index] === '-h',
  );
}

function readOption(token: OptionToken, typed: string, table: Options): unknown {
  const { name, rawName, value: text, inlineValue } = token;
  const names = [...Object.keys(table), 'help'];
  // Read as short options, -count would be -c with the value "ount".
  const [, word] = /^-([a-z-]{3,})(=|$)/.exec(typed.startsWith('--') ? '' : typed) ?? [];
  const meant = word === undefined ? undefined : nearest(word, names);
  if (meant !== undefined)
    throw new UsageError(`Unknown option -${word}. Did you mean --${meant}?`);
  if (!Object.hasOwn(table, name)) {
    throw new UsageError(`Unknown option ${rawName}. ${suggest(name, names, '--')}`);
  }

  const { value } = table[name];
  if (value === undefined) {
    if (text !== undefined) throw new UsageError(`${rawName} takes no value, but got '${text}'.`);
    return true;
  }
  if (text === undefined || (!inlineValue && /^-(?![\d.])/.test(text))) {
    throw new UsageError(`${rawName} needs a value: ${rawName} ${value.name}.`);
  }
  try {
    return value.read(text);
  } catch (error) {
    throw error instanceof UsageError ? new UsageError(`${rawName}: ${error.message}`) : error;
  }
}

export function readArguments<Table extends Options>(
  args: string[],
  table: Table,
  endAtOperand: boolean,
): Arguments<Table> {
  const { tokens, operands } = split(args, table, endAtOperand);
  const values: Record<string, unknown> = {};
  for (const [name, { value, default: text }] of Object.entries(table)) {
    if (value === undefined) values[name] = false;
    else if (text !== undefined) values[name] = value.read(text);
  }
  for (const token of tokens) values[token.name] = readOption(token, args[token.index], table);
  return {
    values: values as Values<Table>,
    given: new Set(tokens.map(({ name }) => name)),
    operands,
  };
}

export function atMostOne(operands: string[]): string | undefined {
  if (operands.length > 1) throw new UsageError(`Unexpected argument '${operands[1]}'.`);
  return operands.at(0);
}
