/**
 * The codes in a completion, which is the device's report on a finished operation. The numbers are
 * those of `ibv_wc`.
 */

export const Opcode = Object.freeze({
  SEND: 0,
  WRITE: 1,
  READ: 2,
  COMPARE_SWAP: 3,
  FETCH_ADD: 4,
  BIND: 5,
  RECV: 128,
  /** A receive consumed by a write with immediate data. */
  RECV_WRITE: 129,
});

export const Status = Object.freeze({
  SUCCESS: 0,
  LOC_LEN_ERR: 1,
  LOC_QP_OP_ERR: 2,
  LOC_PROT_ERR: 4,
  WR_FLUSH_ERR: 5,
  MW_BIND_ERR: 6,
  BAD_RESP_ERR: 7,
  LOC_ACCESS_ERR: 8,
  REM_INV_REQ_ERR: 9,
  REM_ACCESS_ERR: 10,
  REM_OP_ERR: 11,
  RETRY_EXC_ERR: 12,
  RNR_RETRY_EXC_ERR: 13,
  REM_ABORT_ERR: 16,
  FATAL_ERR: 19,
  RESP_TIMEOUT_ERR: 20,
  GENERAL_ERR: 21,
});

/** Takes the result of one `post*` call. `immediate` is -1 if the message had no immediate data. */
export type CompletionHandler = (
  id: number,
  status: number,
  byteLength: number,
  immediate: number,
  opcode: number,
) => void;
