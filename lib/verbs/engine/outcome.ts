/**
 * Takes an operation's result in place of `onCompletion`, for a promise or for one of the library's
 * own buffers.
 */
export interface Outcome {
  readonly promise?: Promise<unknown>;
  /** The name that error messages use for one of the library's own operations. */
  readonly name?: string;
  resolve(value: unknown): void;
  reject(error: Error): void;
}

/**
 * The promise and its two functions are in one new object, because each store of a new object into
 * a long-lived one costs a write barrier.
 */
export function promisedOutcome<T>(): Outcome & { readonly promise: Promise<T> } {
  let resolve!: (value: T) => void, reject!: Outcome['reject'];
  const promise = new Promise<T>((onSuccess, onFailure) => {
    resolve = onSuccess;
    reject = onFailure;
  });
  return { promise, resolve, reject };
}
