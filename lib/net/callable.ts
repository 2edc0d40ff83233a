/** `node:net`'s constructors are plain functions, which old programs call without `new`. */

type Constructor = abstract new (...args: never[]) => object;

/** The object that an old-style subclass has passed as `this`. */
let given: object | undefined;
const constructed = new WeakSet<object>();

/** A base class that builds on that object, so that its subclass's private fields land there too. */
export function reusingThis<Base extends Constructor>(base: Base): Base {
  function Reusing(this: object, ...args: unknown[]): object {
    const self = given ?? this;
    given = undefined;
    constructed.add(self);
    Reflect.apply(base, self, args);
    return self;
  }
  Reusing.prototype = base.prototype as object;
  return Object.setPrototypeOf(Reusing, base) as Base;
}

/** `target` must extend a class from `reusingThis`. */
export function callable<Target extends Constructor>(target: Target): Target {
  const proxy = new Proxy(target, {
    apply(_, self: object, args: unknown[]): object {
      given = self instanceof target && !constructed.has(self) ? self : undefined;
      try {
        return Reflect.construct(target, args) as object;
      } finally {
        given = undefined;
      }
    },
  });
  Object.defineProperty(target.prototype, 'constructor', { value: proxy });
  return proxy;
}
