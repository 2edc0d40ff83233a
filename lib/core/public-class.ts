import { codedError } from './arguments';

/** A class that serves for `instanceof`. The library makes its instances. */
export interface PublicClass<Instance> {
  readonly prototype: Instance;
  [Symbol.hasInstance](value: unknown): value is Instance;
}

/** @internal Its constructor takes the library's own handles, so a caller's `new` is refused. */
export function publicClass<Instance>(
  target: { name: string; prototype: object },
  madeBy: string,
): PublicClass<Instance> {
  const refuse = (): never => {
    throw codedError(
      'ERR_ILLEGAL_CONSTRUCTOR',
      `${target.name} cannot be constructed. Use ${madeBy}.`,
      TypeError,
    );
  };
  const proxy = new Proxy(target, { construct: refuse, apply: refuse });
  Object.defineProperty(target.prototype, 'constructor', { value: proxy });
  return proxy as unknown as PublicClass<Instance>;
}
