/** What `console.log` and `JSON.stringify` show of a resource. */
import { inspect, type InspectOptions } from 'node:util';

/** A resource's state, its peer and its outstanding work. It is for logs, and its keys may change. */
export type Summary = Record<string, string | number | boolean | undefined>;

/** @internal */
export function errorField(error: Error | null | undefined): Summary {
  return error ? { error: error.message } : {};
}

/** @internal Has instances print as their class's name and what `toJSON()` gives. */
export function inspectAsJson(target: { prototype: { toJSON(): Summary } }): void {
  function value(this: { toJSON(): Summary }, depth: number, options: InspectOptions): string {
    const { name } = this.constructor;
    try {
      const known = Object.entries(this.toJSON()).filter(([, field]) => field !== undefined);
      return depth < 0 ? `[${name}]` : `${name} ${inspect(Object.fromEntries(known), options)}`;
    } catch {
      return `[${name}]`; // A prototype, or an instance that is half made.
    }
  }
  Object.defineProperty(target.prototype, inspect.custom, {
    value,
    configurable: true,
    writable: true,
  });
}
