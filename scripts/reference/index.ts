/**
 * Fills the marked blocks of docs/api/ from the declarations. Without --update it only compares.
 * It also checks that every function and method has a section with a description, its errors and a
 * sample, that no table is empty, and that no internal name shows.
 */
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { format, resolveConfig } from 'prettier';
import { exitWith } from '../devices';
import { ROOT } from '../helper-addon';
import {
  basesOf,
  commentOf,
  exported,
  find,
  internalNames,
  isCallable,
  isRequired,
  membersOf,
  ownerOf,
  signaturesOf,
  typeOf,
} from './declarations';

const BLOCK = /<!-- api: (\S+) -->[^]*?<!-- \/api -->/g;
const WIDTH = 100;
/** docs/api.md describes these members once, for every resource. */
const COMMON = ['close', 'destroy', 'closed', 'toJSON', 'ref', 'unref'];
/** Node's own documentation is the reference for these exports. */
const AS_IN_NODE = /^net#(connect|createConnection|createServer|Server|Socket|Stream|\w*Agent)\b/;

const pages = ['api.md', ...readdirSync(join(ROOT, 'docs/api')).map((name) => `api/${name}`)].map(
  (name) => {
    const path = join(ROOT, 'docs', name);
    return { path, text: readFileSync(path, 'utf8') };
  },
);
const named = pages.flatMap(({ text }) => [...text.matchAll(BLOCK)].map(([, name]) => name));
const faults: string[] = [];

function wrap(signature: string): string {
  if (signature.length <= WIDTH) return signature;
  const [, name, parameters, result] = /^(.*?)\((.*)\)(:.*)$/.exec(signature)!;
  return `${name}(\n  ${parameters.split(/, (?=\w+\??:)/).join(',\n  ')},\n)${result}`;
}

function describeCall(name: string): string {
  const symbol = find(name);
  if (commentOf(symbol) === '') faults.push(`${name} has no description.`);
  return ['```typescript', ...signaturesOf(symbol).map(wrap), '```', '', commentOf(symbol)].join(
    '\n',
  );
}

/** Gives a type's table, without the members that it inherits from a type with a table of its own. */
function describeType(name: string): string {
  const isOptions = /Options$/.test(name);
  const elsewhere = named
    .filter((other) => other !== name)
    .flatMap((other) => find(other).declarations ?? []);
  const inherited = basesOf(find(name))
    .filter((base) => named.some((other) => find(other) === base))
    .flatMap(membersOf);
  const rows = membersOf(find(name))
    .filter((member) => !inherited.includes(member))
    .filter((member) => (isOptions || !isCallable(member)) && !COMMON.includes(member.name))
    .filter((member) => !elsewhere.some((other) => other === ownerOf(member)))
    .map((member) => {
      const meaning = `${isOptions && isRequired(member) ? 'Required. ' : ''}${commentOf(member)}`;
      return [`\`${member.name}\``, `\`${typeOf(member)}\``, meaning].map((cell) =>
        cell.replaceAll('|', '\\|'),
      );
    });
  if (rows.length === 0) faults.push(`The table of ${name} is empty.`);
  return [[`\`${name.replace(/.*#/, '')}\``, 'Type', 'Meaning'], ['-', '-', '-'], ...rows]
    .map((row) => `| ${row.join(' | ')} |`)
    .join('\n');
}

function lackingSections(): string[] {
  const described = new Set(named.flatMap((name) => find(name).declarations ?? []));
  const calls = [...exported].flatMap(([name, symbol]) => [
    { name, symbol },
    ...(/Options$/.test(name)
      ? []
      : membersOf(symbol).map((member) => ({ name: `${name}.${member.name}`, symbol: member }))),
  ]);
  return calls
    .filter(
      ({ name, symbol }) =>
        isCallable(symbol) && !COMMON.includes(symbol.name) && !AS_IN_NODE.test(name),
    )
    .filter(
      ({ symbol }) =>
        !described.has(symbol.declarations![0]) && !commentOf(symbol).startsWith('See '),
    )
    .map(({ name }) => `${name} has no section.`);
}

function incompleteSections(text: string): string[] {
  return text.split(/^(?=#+ )/m).flatMap((section) => {
    const call = [...section.matchAll(BLOCK)].find(([, name]) => isCallable(find(name)));
    const isWhole = section.includes('**Errors:**') && section.includes('```ts\n');
    return call === undefined || isWhole
      ? []
      : `The section of ${call[1]} lacks its errors or a sample.`;
  });
}

async function main(): Promise<number> {
  const { update } = parseArgs({ options: { update: { type: 'boolean' } } }).values;
  faults.push(...lackingSections());
  for (const { path, text } of pages) {
    const filled = text.replace(BLOCK, (_, name: string) => {
      const body = isCallable(find(name)) ? describeCall(name) : describeType(name);
      return `<!-- api: ${name} -->\n\n${body}\n\n<!-- /api -->`;
    });
    const formatted = await format(filled, { ...(await resolveConfig(path)), filepath: path });
    faults.push(...incompleteSections(formatted));
    if (update) writeFileSync(path, formatted);
    else if (formatted !== text) faults.push(`${path} is not current. Run "npm run api".`);
  }
  for (const name of internalNames) faults.push(`The reference shows the internal name ${name}.`);
  for (const fault of faults) console.error(fault);
  return faults.length === 0 ? 0 : 1;
}

exitWith(main());
