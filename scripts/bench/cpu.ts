/** Nanoseconds of the whole process's CPU, the kernel's share included. */
export function ownCpu(): number {
  const { user, system } = process.cpuUsage();
  return (user + system) * 1000;
}

/** Measures the CPU time of each operation. With a `server`, that process's CPU counts too. */
export function cpuEach(
  count: number,
  run: () => Promise<unknown> | void,
  server?: { cpu(): Promise<number> },
): () => Promise<number> {
  const total = async (): Promise<number> => ((await server?.cpu()) ?? 0) + ownCpu();
  return async () => {
    const before = await total();
    await run();
    return ((await total()) - before) / count;
  };
}
