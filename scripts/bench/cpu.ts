/** Nanoseconds of the whole process's CPU, the kernel's share included. */
export function cpuEach(count: number, run: () => Promise<unknown> | void): () => Promise<number> {
  return async () => {
    const before = process.cpuUsage();
    await run();
    const { user, system } = process.cpuUsage(before);
    return ((user + system) * 1000) / count;
  };
}
