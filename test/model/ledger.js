/** The operations of one queue pair or shared receive queue, and how each of them settled. */
const { Status } = require('../..');

const REFUSALS = ['ERR_RDMA_CLOSED', 'ERR_RDMA_INVALID_STATE'];
const OUTCOMES = {
  ABORT_ERR: 'aborted',
  ERR_RDMA_FLUSHED: 'flushed',
  ERR_RDMA_COMPLETION: 'failed',
  ...Object.fromEntries(REFUSALS.map((code) => [code, 'refused'])),
};

/**
 * An operation has a `kind`, and optionally a `signal` and `onSettled(result, inCallback)`. Its
 * `outcome` becomes 'done', 'refused', 'aborted', 'flushed' or 'failed'.
 */
class Ledger {
  operations = [];
  pending = new Set();
  #report;
  #posting = false;

  /** `report(rule, text)` is told of each fault. */
  constructor(report) {
    this.#report = report;
  }

  /** `start()` makes the call, and gives its promise. */
  promised(operation, start) {
    this.#add(operation);
    start().then(
      (result) => this.#settle(operation, 'done', result, false),
      (error) => this.#fail(operation, error),
    );
  }

  /** `start(id)` makes the `post*` call. */
  posted(operation, start) {
    const id = this.#add(operation);
    try {
      if (this.#post(start, id)) return;
    } catch (error) {
      return this.#fail(operation, error);
    }
    this.pending.delete(operation);
    operation.outcome = 'refused';
    operation.mayBeFull = true;
  }

  onCompletion(id, status, result) {
    const operation = this.operations[id];
    if (this.#posting) this.#report('callback', `operation ${id} settled within a post call`);
    if (!this.pending.has(operation)) {
      return this.#report('settles once', `operation ${id} was ${operation?.outcome} already`);
    }
    const failure = status === Status.WR_FLUSH_ERR ? 'flushed' : 'failed';
    this.#settle(operation, status === Status.SUCCESS ? 'done' : failure, result, true);
  }

  #post(start, id) {
    this.#posting = true;
    try {
      return start(id);
    } finally {
      this.#posting = false;
    }
  }

  #add(operation) {
    this.pending.add(operation);
    return (operation.id = this.operations.push(operation) - 1);
  }

  #fail(operation, error) {
    const outcome = OUTCOMES[error?.code];
    if (outcome === undefined) this.#report('error code', `${operation.kind}: ${error?.stack}`);
    if (outcome === 'aborted' && !operation.signal?.aborted) {
      this.#report('error code', `${operation.kind} ${operation.id} was aborted by nobody`);
    }
    operation.error = error;
    this.#settle(operation, outcome ?? 'failed', undefined, false);
  }

  #settle(operation, outcome, result, inCallback) {
    this.pending.delete(operation);
    operation.outcome = outcome;
    operation.onSettled?.(result, inCallback);
  }
}

module.exports = { Ledger, REFUSALS };
