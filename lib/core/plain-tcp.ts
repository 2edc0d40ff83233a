/** Among the options of `listen()` or `connect()`, keeps node-rdma/register from moving the call. */
export const PLAIN_TCP = Symbol.for('node-rdma.plainTcp');

export const plainTcp = { [PLAIN_TCP]: true };
