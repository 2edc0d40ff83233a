import { createRequire } from 'node:module';
import { resolve } from 'node:path';
import type { Addon, NativeError } from './addon';
import { locateAddon } from './locate';

export type * from './addon';
export { IS_BUNDLED } from './locate';

/** The addon uses libuv itself, which these lack, and would crash them. */
export function foreignRuntime(): string | undefined {
  return ['Bun', 'Deno'].find((name) => name.toLowerCase() in process.versions);
}

let loaded: Addon | undefined;

/**
 * The addon, or why it cannot be loaded now. It is loaded on first use, so importing never throws.
 * A failure is not remembered, since its cause may pass.
 */
export function loadAddon(): Addon | Error {
  if (loaded !== undefined) return loaded;
  if (foreignRuntime() !== undefined) return new Error('it runs only on Node');
  try {
    const path = resolve(process.env.NODE_RDMA_ADDON || locateAddon());
    return (loaded = createRequire(path)(path) as Addon);
  } catch (error) {
    return new Error((error as Error).message);
  }
}

export function isNativeError(error: unknown): error is NativeError {
  const candidate = error as (NativeError & { code?: string }) | undefined;
  return typeof candidate?.errno === 'number' && candidate.code === undefined;
}

/** The name under which a group of native constants has this value. */
export function nameOf<Name extends string>(
  constants: Readonly<Record<Name, number>>,
  value: number,
): Name | undefined {
  return (Object.keys(constants) as Name[]).find((name) => constants[name] === value);
}
