/** A command's options: one table gives the parser, the types and the help. */
import { type Command as Parser, Option as ParserOption } from 'commander';
import { UsageError } from './exit';
import type { Reader } from './values';

export interface Option {
  help: string;
  short?: string;
  /** Without it, the option is a flag. */
  value?: { name: string; read: Reader<unknown>; isList?: boolean };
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

export const JSON_OUTPUT = { help: 'Print JSON' } satisfies Option;

const HEADINGS = { client: 'Client options:', server: 'Server options:' };

/** It keeps each value as typed, so that a wrong one does not stand in the way of --help. */
export function declareOptions(parser: Parser, table: Options): void {
  for (const [name, { short, value, help, default: preset, role }] of Object.entries(table)) {
    const flags = `${short ? `-${short}, ` : ''}--${name}${value ? ` <${value.name}>` : ''}`;
    const option = new ParserOption(
      flags,
      preset === undefined ? help : `${help} (default: ${preset})`,
    );
    if (value) option.argParser((text, earlier: string[] = []) => [...earlier, text]);
    parser.addOption(role ? option.helpGroup(HEADINGS[role]) : option);
  }
}

/** Lists add up. Any other option takes one value. */
function readValue(
  name: string,
  { read, isList }: NonNullable<Option['value']>,
  typed: string[],
): unknown {
  const texts = [...new Set(typed)];
  if (texts.length > 1 && !isList)
    throw new UsageError(`--${name} is given twice, as '${texts[0]}' and as '${texts[1]}'.`);
  try {
    return read(texts.join());
  } catch (error) {
    throw error instanceof UsageError ? new UsageError(`--${name}: ${error.message}`) : error;
  }
}

export function argumentsOf<Table extends Options>(parser: Parser, table: Table): Arguments<Table> {
  const values: Record<string, unknown> = {};
  const given = new Set<string>();
  for (const option of parser.options) {
    const name = option.name();
    const typed = parser.getOptionValue(option.attributeName()) as string[] | true | undefined;
    const { value, default: preset } = table[name];
    if (typed !== undefined) given.add(name);
    if (value === undefined) values[name] = typed === true;
    else if (Array.isArray(typed)) values[name] = readValue(name, value, typed);
    else if (preset !== undefined) values[name] = value.read(preset);
  }
  return { values: values as Values<Table>, given, operands: parser.args };
}
