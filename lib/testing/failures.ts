import { constants } from 'node:os';
import { integer, MAX_UINT32, oneOf, options, text, wrongValue } from '../core/arguments';
import { controls } from './controls';

const CALLS = [
  ...([
    'ibv_open_device',
    'ibv_alloc_pd',
    'ibv_reg_mr',
    'ibv_reg_dmabuf_mr',
    'ibv_alloc_mw',
  ] as const),
  ...(['ibv_create_comp_channel', 'ibv_create_cq', 'ibv_resize_cq', 'ibv_create_qp'] as const),
  ...(['ibv_modify_qp', 'ibv_create_srq', 'ibv_create_ah', 'ibv_attach_mcast'] as const),
  ...(['rdma_create_event_channel', 'rdma_create_id', 'rdma_bind_addr', 'rdma_listen'] as const),
  ...(['rdma_resolve_addr', 'rdma_resolve_route', 'rdma_connect', 'rdma_accept'] as const),
  'rdma_join_multicast',
] as const;

/** The functions of libibverbs and librdmacm that can be made to fail. */
export type FailingCall = (typeof CALLS)[number];

export interface FailureOptions {
  /** The name of the system's error number that the call fails with. Default: 'ENOMEM'. */
  errno?: keyof typeof constants.errno;
  /** How many calls of that name succeed first. Default: 0. */
  skip?: number;
}

/**
 * Makes this process's next call of a libibverbs or librdmacm function fail, once. A second plan
 * for the same function replaces the first.
 */
export function failNext(call: FailingCall, failure?: FailureOptions): void {
  const simulator = controls('failNext');
  const { errno = 'ENOMEM', skip = 0 } = options('options', failure, ['errno', 'skip']);
  if (!Object.hasOwn(constants.errno, text('errno', errno))) {
    throw wrongValue(`errno must be a name such as 'ENOMEM' or 'EIO', but is '${errno}'.`);
  }
  const skipped = integer('skip', skip, 0, MAX_UINT32);
  simulator.failNext(oneOf('call', call, CALLS), constants.errno[errno], skipped);
}
