/** Takes the result in place of `onCompletion`: a promise, or a buffer of the library's own. */
export interface Outcome {
  readonly promise?: Promise<unknown>;
  /** What errors call an operation of the library's own. */
  readonly name?: string;
  resolve(value: unknown): void;
  reject(error: Error): void;
}

/** One young object, because each store of one into a long-lived object costs a write barrier. */
export function promisedOutcome<T>(): Outcome & { readonly promise: Promise<T> } {
  let resolve!: (value: T) => void, reject!: Outcome['reject'];
  const promise = new Promise<T>((onSuccess, onFailure) => {
    resolve = onSuccess;
    reject = onFailure;
  });
  return { promise, resolve, reject };
}
