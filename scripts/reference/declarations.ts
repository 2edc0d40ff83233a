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

const originalOf = (symbol: ts.Symbol): ts.Symbol =>
  symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol;

/** The package's exports, by names such as `listen` and `net#serve`. */
export const exported = new Map(
  Object.keys(ENTRY_POINTS).flatMap((entry, index) => {
    const prefix = entry.replace(/^node-rdma-?/, '').replace(/.+/, '$&#');
    const module = checker.getSymbolAtLocation(program.getSourceFile(files[index])!)!;
    return checker
      .getExportsOfModule(module)
      .map((each) => [prefix + each.name, originalOf(each)] as const)
      .filter(([, symbol]) => isOurs(symbol));
  }),
);

/** It goes by the declaration, because `Readonly<>` turns a method's symbol into a property. */
export const isCallable = ({ declarations = [] }: ts.Symbol): boolean =>
  declarations.some((each) => ts.isFunctionLike(each) && !ts.isAccessor(each));

/** The members of a symbol's type and of its value. The latter are a class's static members. */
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

const publicNames = new Set([...exported.keys()].map((name) => name.replace(/.*#/, '')));

/** The package's own types that the reference has shown, and that a user cannot import. */
export const internalNames = new Set<string>();

/** The text of a node, in which each type has its own name in place of an alias or `api.Name`. */
function textOf(node: ts.Node): string {
  const source = node.getSourceFile().text;
  let [text, at] = ['', node.getStart()];
  const visit = (child: ts.Node): void => {
    if (ts.isTypeReferenceNode(child)) {
      const type = originalOf(checker.getSymbolAtLocation(child.typeName)!);
      if (isOurs(type) && !(type.flags & ts.SymbolFlags.TypeParameter)) {
        if (!publicNames.has(type.name)) internalNames.add(type.name);
        text += source.slice(at, child.getStart()) + type.name;
        at = child.typeName.end;
      }
    }
    if (ts.isImportTypeNode(child)) internalNames.add(child.getText());
    child.forEachChild(visit);
  };
  visit(node);
  return oneLine(text + source.slice(at, node.end));
}

export function signaturesOf({ declarations = [] }: ts.Symbol): string[] {
  return declarations.map((each) =>
    textOf(each).replace(/^(export declare function |abstract )|;$/g, ''),
  );
}

export function typeOf({ declarations = [] }: ts.Symbol): string {
  const { type } = declarations[0] as ts.PropertySignature;
  if (ts.isMethodSignature(declarations[0])) return 'function';
  return type === undefined ? 'number' : textOf(type);
}

export function isRequired(member: ts.Symbol): boolean {
  return (member.flags & ts.SymbolFlags.Optional) === 0;
}

/** The interface or class that declares a member. */
export function ownerOf({ declarations = [] }: ts.Symbol): ts.Node {
  return declarations[0].parent;
}
