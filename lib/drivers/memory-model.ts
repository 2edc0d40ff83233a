export type MemoryModel =
  'rxe' | 'siw' | 'hfi1' | 'hfi1-tid-rdma' | 'hfi1-tid-rdma-preallocated' | 'default';

export interface QueueMemoryEstimate {
  /** The most that the queue pair can take, and what the budget charges: the sum of `parts`. */
  bytes: number;
  model: MemoryModel;
  parts: {
    /** The send and receive rings, and the driver's own state. */
    queues: number;
    /** 0 where the completion queues are shared. */
    completionQueue: number;
    /** hfi1's flow state for TID RDMA. */
    tidRdma: number;
    /** The arrays through which older hfi1 drivers reach that state. */
    tidRdmaFlowArrays: number;
  };
}
