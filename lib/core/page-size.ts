import { loadAddon } from '../binding';

/** The size of the system's pages in bytes. Where the addon does not load, 4 KiB is assumed. */
export function pageSize(): number {
  const addon = loadAddon();
  return addon instanceof Error ? 4096 : addon.pageSize;
}
