/** This thread's ports that are opening or closing. On TCP both are done when their calls return. */
const [opening, closing] = [new Set<Promise<unknown>>(), new Set<Promise<unknown>>()];

async function track<T>(set: Set<Promise<unknown>>, change: Promise<T>): Promise<T> {
  set.add(change);
  return change.finally(() => set.delete(change));
}

export const whileOpening = <T>(change: Promise<T>): Promise<T> => track(opening, change);
export const whileClosing = <T>(change: Promise<T>): Promise<T> => track(closing, change);
export const portsOpened = (): Promise<unknown> => Promise.allSettled(opening);
export const portsClosed = (): Promise<unknown> => Promise.allSettled(closing);
