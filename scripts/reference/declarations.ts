/** Finds what the reference names in the published declarations. */
import { join } from 'node:path';
import ts from 'typescript';
import { ENTRY_POINTS } from '../entry-points';
import { ROOT } from '../helper-addon';

const files = Object.values(ENTRY_POINTS).map((file) => join(ROOT, file));
const program = ts.createProgram(files, {
  strict: true,
  module: ts.ModuleKind.Node16,
  target: ts.ScriptTarget.ES2022,
  types: ['node'],
});
const checker = program.getTypeChecker();

const isOurs = ({ declarations = [] }: ts.Symbol): boolean =>
  declarations.some((each) => each.getSourceFile().fileName.startsWith(join(ROOT, 'dist')));

/** By names such as `listen` and `net#serve`. */
export const exported = new Map(
  Object.keys(ENTRY_POINTS).flatMap((entry, index) => {
    const prefix = entry.replace(/^node-rdma-?/, '').replace(/.+/, '$&#');
    const module = checker.getSymbolAtLocation(program.getSourceFile(files[index])!)!;
    return checker
      .getExportsOfModule(module)
      .map(
        (each) =>
          [
            prefix + each.name,
            each.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(each) : each,
          ] as const,
      )
      .filter(([, symbol]) => isOurs(symbol));
  }),
);

export const isCallable = ({ flags }: ts.Symbol): boolean =>
  (flags & (ts.SymbolFlags.Function | ts.SymbolFlags.Method)) !== 0;

/** Those of its type, and of its value, which are a class's static ones. */
export function membersOf(symbol: ts.Symbol): ts.Symbol[] {
  const types = [
    ...(symbol.flags & ts.SymbolFlags.Type ? [checker.getDeclaredTypeOfSymbol(symbol)] : []),
    ...(symbol.flags & ts.SymbolFlags.Value ? [checker.getTypeOfSymbol(symbol)] : []),
  ];
  return types
    .flatMap((type) => type.getProperties())
    .filter((member) => isOurs(member) && !/^(__|#|prototype$)/.test(member.name));
}

export const basesOf = (symbol: ts.Symbol): ts.Symbol[] =>
  (checker.getDeclaredTypeOfSymbol(symbol).getBaseTypes() ?? []).map((base) => base.symbol);

/** `name` is an export, or a member of one as in `Connection.accept`. */
export function find(name: string): ts.Symbol {
  const [owner, member] = name.split('.');
  const parent = exported.get(owner);
  const symbol = parent && member ? membersOf(parent).find((each) => each.name === member) : parent;
  if (symbol === undefined) throw new Error(`The reference names ${name}, which is not exported.`);
  return symbol;
}

const oneLine = (text: string): string => text.replace(/\s+/g, ' ').replace(/;? }/g, ' }');

export const commentOf = (symbol: ts.Symbol): string =>
  oneLine(ts.displayPartsToString(symbol.getDocumentationComment(checker)));

export function signaturesOf({ declarations = [] }: ts.Symbol): string[] {
  return declarations.map((each) =>
    oneLine(each.getText()).replace(/^(export declare function |abstract )|;$/g, ''),
  );
}

export function typeOf({ declarations = [] }: ts.Symbol): string {
  const { type } = declarations[0] as ts.PropertySignature;
  return ts.isMethodSignature(declarations[0]) ? 'function' : oneLine(type?.getText() ?? 'number');
}

export function isRequired(member: ts.Symbol): boolean {
  return (member.flags & ts.SymbolFlags.Optional) === 0;
}

/** The interface or class that declares it. */
export function ownerOf({ declarations = [] }: ts.Symbol): ts.Node {
  return declarations[0].parent;
}
