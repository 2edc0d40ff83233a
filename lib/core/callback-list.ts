import { rethrowLater } from './errors';

/** Callbacks that run together. One that throws does not stop the rest. */
export class CallbackList {
  private callbacks: (() => void)[] = [];

  get isEmpty(): boolean {
    return this.callbacks.length === 0;
  }

  add(callback: () => void): void {
    this.callbacks.push(callback);
  }

  /** Those that are added meanwhile wait for the next run. */
  readonly run = (): void => {
    const due = this.callbacks;
    this.callbacks = [];
    for (const callback of due) {
      try {
        callback();
      } catch (error) {
        rethrowLater(error);
      }
    }
  };
}
