import { existsSync } from 'node:fs';
import { mkdir, rename } from 'node:fs/promises';
import { homedir } from 'node:os';
import { isAbsolute, join } from 'node:path';
import { withTemporaryFolder } from './host';
import { cacheKey, type Recipe } from './recipe';

export function cacheFolder(): string {
  const base = process.env.XDG_CACHE_HOME ?? '';
  return join(isAbsolute(base) ? base : join(homedir(), '.cache'), 'node-rdma', 'lab');
}

export function isCached(recipe: Recipe): boolean {
  return existsSync(join(cacheFolder(), cacheKey(recipe)));
}

/** Returns the folder of a recipe's image, calling `build` to fill it if there is none. */
export async function cachedImage(
  recipe: Recipe,
  build: (destination: string) => Promise<void>,
  cache = cacheFolder(),
): Promise<string> {
  const image = join(cache, cacheKey(recipe));
  if (existsSync(image)) return image;

  await mkdir(cache, { recursive: true });
  await withTemporaryFolder(`${image}.partial-`, async (partial) => {
    await build(partial);
    await rename(partial, image).catch((error: unknown) => {
      const anotherBuildWon = existsSync(image);
      if (!anotherBuildWon) throw error;
    });
  });
  return image;
}
