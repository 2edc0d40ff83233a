/**
 * Where a driver departs from the documented behaviour of verbs and the connection manager.
 * Other code reads the flags, and never asks which driver it has.
 */
import { readText } from '../core/sysfs';
import { driverOf } from './driver';
import { lacksFix, rdmaCoreRelease } from './rdma-core';

// As `driverOf` names them. For a NIC that is the driver of the PCI function, not the RDMA module.
const MLX5 = ['mlx5_core', 'mlx5_core.sf'];
const MLX4 = 'mlx4_core';
const IRDMA = ['ice', 'i40e', 'idpf'];
const BNXT_RE = 'bnxt_en';
const QEDR = 'qede';
const HNS = 'hns3';
/** The PCI revision of the hns in a Kunpeng 920. */
const HIP08 = '0x21';

interface Device {
  driver: string;
  /** Its folder in sysfs. */
  folder: string;
}

interface Quirk {
  drivers: readonly string[];
  /** What goes wrong without the workaround. */
  symptom: string;
  /** In Linux's drivers/infiniband, or in rdma-core. */
  source: string;
  /** Where it has been seen. It is assumed of every version, unless `when` says otherwise. */
  versions: string;
  /** Whether those drivers have it on this device, and in this process. */
  when?: (device: Device) => boolean;
  /** Where a workaround harms no driver, it is made for all, here, and nothing reads the flag. */
  avoidedIn?: string;
}

/** The provider reads the process's own environment, of which a worker sees only a copy. */
function startedWith(name: string, value: string): boolean {
  const first = readText('/proc/self/environ')?.split('\0') ?? [];
  return first.includes(`${name}=${value}`) && process.env[name] === value;
}

const QUIRKS = {
  runsOnHostCpu: {
    drivers: ['rxe', 'siw'],
    symptom: 'The device is a kernel thread, which a poller keeps off its CPU for a whole tick.',
    source: 'sw/rxe/rxe_task.c, sw/siw/siw_qp_tx.c',
    versions: 'Linux 6.12',
  },
  flagsInvalidateAsChecksum: {
    drivers: ['rxe'],
    symptom: 'A send with invalidate completes with IBV_WC_IP_CSUM_OK, not IBV_WC_WITH_INV.',
    source: 'sw/rxe/rxe_resp.c, do_complete',
    versions: 'Linux 6.1 and 6.12',
  },
  misreportsShortReceive: {
    drivers: ['rxe'],
    symptom: 'A receive that is too small fails with LOC_QP_OP_ERR or REM_INV_REQ_ERR.',
    source: 'sw/rxe/rxe_resp.c, rxe_receiver',
    versions: 'Linux 6.1 and 6.12',
  },
  losesPartialSharedReceive: {
    drivers: ['rxe'],
    symptom: 'A queue pair that dies in mid-message never completes the shared receive it took.',
    source: 'sw/rxe/rxe_resp.c, get_srq_wqe and flush_recv_queue',
    versions: 'Linux 6.12',
  },
  misplacesOnDemandData: {
    drivers: ['rxe'],
    symptom: 'With on-demand paging, data is copied at the start of a page, and not at its offset.',
    source: 'sw/rxe/rxe_odp.c, __rxe_odp_mr_copy',
    versions: 'Linux 7.3',
  },
  omitsLastReceiveEvent: {
    drivers: ['siw', 'cxgb4'],
    symptom: 'IBV_EVENT_QP_LAST_WQE_REACHED never comes, so waiting for it only delays a close.',
    source: 'sw/siw/siw_qp.c; hw/cxgb4/qp.c, flush_qp',
    versions: 'Linux 6.12; cxgb4 from its source alone',
  },
  refusesOneMmapOffset: {
    drivers: ['siw'],
    symptom: 'The queue at mmap offset 0x90000, about the 72nd of a context, fails with no errno.',
    source: 'rdma-core providers/siw/siw.c, SIW_INVAL_UOBJ_KEY',
    versions: 'rdma-core 44',
  },
  completesWritesUnacknowledged: {
    drivers: ['siw'],
    symptom: 'A write completes once TCP has it, so a keep-alive probe succeeds with no peer.',
    source: 'sw/siw/siw_qp_tx.c, siw_qp_sq_process',
    versions: 'Linux 6.12',
  },
  failsWorkThatTcpRefuses: {
    drivers: ['siw'],
    symptom: 'Work sent just as the peer leaves gets LOC_QP_OP_ERR and a fatal event, not a flush.',
    source: 'sw/siw/siw_qp_tx.c, siw_qp_sq_process',
    versions: 'Linux 6.12',
  },
  missesDataAfterHandshake: {
    drivers: ['siw'],
    symptom: 'What arrives just as the handshake ends lies unread until more follows.',
    source: 'sw/siw/siw_cm.c, siw_accept and siw_proc_mpareply',
    versions: 'Linux 6.12',
  },
  swapsRejectionCodes: {
    drivers: ['siw', 'erdma'],
    symptom: 'A rejection is ECONNRESET, and a port with no listener is ECONNREFUSED.',
    source: 'sw/siw/siw_cm.c and hw/erdma/erdma_cm.c, against core/cma.c, rdma_is_consumer_reject',
    versions: 'Linux 6.12; erdma from its source alone',
  },
  needsReceiveSegment: {
    drivers: ['siw'],
    symptom: 'A receive with no segment is refused.',
    source: 'rdma-core providers/siw/siw.c, push_recv_wqe',
    versions: 'rdma-core 44',
  },
  misanswersEmptyRead: {
    drivers: ['siw'],
    symptom: 'An empty read that waits behind another answer is sent the length of that one.',
    source: 'sw/siw/siw_qp.c, siw_activate_tx',
    versions: 'Linux 6.12',
  },
  keepsQueuesInKernel: {
    drivers: ['rxe', 'siw', 'hfi1', 'cxgb4'],
    symptom: 'Rings are kernel memory, so the memlock limit is never why one is refused.',
    source: 'sw/rxe/rxe_queue.c, sw/siw/siw_verbs.c, sw/rdmavt/qp.c, hw/cxgb4/qp.c',
    versions: 'Linux 6.12',
  },
  pinsQueues: {
    drivers: [...MLX5, MLX4, ...IRDMA, BNXT_RE, QEDR, 'erdma', HNS, 'mana', 'ionic'],
    symptom: "Rings are the process's own pages, pinned against its memlock limit.",
    source: 'ib_umem_get in hw/mlx5/qp.c, hw/mlx4/qp.c, hw/irdma/verbs.c and the others',
    versions: 'Linux 6.12, and 7.3 for hns, mana and ionic, from their sources alone',
  },
  copiesSmallReceives: {
    drivers: MLX5,
    symptom: "Polling copies a short message to its segment's address, which a dma-buf lacks.",
    source: 'rdma-core providers/mlx5/cq.c, handle_responder; verbs.c, use_scatter_to_cqe',
    versions: 'rdma-core 64, from its source alone',
    when: () => !startedWith('MLX5_SCATTER_TO_CQE', '0'),
  },
  reportsImmediateSendAsWrite: {
    drivers: IRDMA,
    symptom: 'A send with immediate data completes as IBV_WC_RECV_RDMA_WITH_IMM.',
    source: 'rdma-core providers/irdma/uk.c, irdma_uk_cq_poll_cmpl',
    versions: 'rdma-core before 44, from its source alone. Some stable releases have the fix',
    when: () => lacksFix(44, { 37: 5, 38: 4, 39: 3, 40: 2, 41: 2, 42: 2, 43: 1 }),
  },
  refusesPostsWhenClosing: {
    drivers: ['cxgb4'],
    symptom: "From the peer's FIN on, a post fails with EINVAL instead of being flushed.",
    source: 'hw/cxgb4/qp.c, c4iw_modify_qp; rdma-core providers/cxgb4/qp.c, t4_wq_in_error',
    versions: 'Linux 6.12, from its source alone',
  },
  lacksUnreliableConnected: {
    drivers: [...IRDMA, BNXT_RE, QEDR, HNS, 'mana'],
    symptom: 'A UC queue pair cannot be created, and no attribute says so.',
    source:
      'hw/irdma/verbs.c, hw/bnxt_re/ib_verbs.c, hw/qedr/verbs.c, hw/hns/hns_roce_qp.c; rdma-core providers/mana/qp.c',
    versions: 'Linux 6.12, from its source alone',
  },
  lacksUnreliableDatagram: {
    drivers: [QEDR, HNS, 'mana'],
    symptom: 'A UD queue pair cannot be created, and no attribute says so.',
    source:
      'hw/qedr/verbs.c, qedr_check_qp_attrs; hw/hns/hns_roce_qp.c; rdma-core providers/mana/qp.c',
    versions: 'Linux 6.12 and 7.3, and rdma-core 64, from their sources alone',
    when: ({ driver, folder }) => driver !== HNS || readText(`${folder}/device/revision`) === HIP08,
  },
  carriesOnlyEthernet: {
    drivers: ['mana'],
    symptom: 'A device for raw Ethernet passes for an active RoCE port. Only its name tells.',
    source: 'hw/mana/device.c, mana_ib_probe',
    versions: 'Linux 7.3, from its source alone',
    when: ({ folder }) => /\/manae_\d+$/.test(folder),
  },
  lacksCompletionEvents: {
    drivers: ['mana'],
    symptom: 'A completion queue is refused with EINVAL, or cannot be armed.',
    source: 'rdma-core providers/mana/mana.c, mana_ctx_ops',
    versions: 'rdma-core before 53, from its source alone',
    when: () => (rdmaCoreRelease()?.[0] ?? Infinity) < 53,
  },
  holdsOnePageOfReads: {
    drivers: ['mana'],
    symptom: 'Reads have a ring of 4 KiB whatever the depth, and one more fails with EINVAL.',
    source: 'rdma-core providers/mana/qp.c, get_queue_size; wr.c, mana_ib_post_send_request',
    versions: 'rdma-core 64, from its source alone',
  },
  hasImmediateDataOnIwarp: {
    drivers: ['erdma'],
    symptom:
      'The device has immediate data, which iWARP otherwise lacks, and no attribute says so.',
    source: 'rdma-core providers/erdma/erdma_verbs.c, IBV_WR_RDMA_WRITE_WITH_IMM',
    versions: 'rdma-core 64, from its source alone',
  },
  reportsRefusedQueueAsEio: {
    drivers: ['erdma'],
    symptom:
      "A completion queue that the kernel refuses fails with EIO, whatever the kernel's reason.",
    source: 'rdma-core providers/erdma/erdma_verbs.c, erdma_create_cq',
    versions: 'rdma-core 64, from its source alone',
  },
  crashesAfterRefusedResize: {
    drivers: [BNXT_RE],
    symptom:
      'A refused resize of a completion queue unmaps the live ring, so the next poll crashes.',
    source: 'rdma-core providers/bnxt_re/verbs.c, bnxt_re_resize_cq',
    versions: 'rdma-core 64, from its source alone',
  },
  failsPollsDuringDestroy: {
    drivers: [HNS],
    symptom:
      'A poll that meets a late completion of a queue pair that is being destroyed fails whole.',
    source: 'rdma-core providers/hns/hns_roce_u_hw_v2.c, hns_roce_u_v2_destroy_qp',
    versions: 'rdma-core 64, suspected from its source',
  },
  advertisesMissingWindows: {
    drivers: [BNXT_RE],
    symptom: 'The device reports memory windows, and its provider cannot allocate one.',
    source: 'hw/bnxt_re/ib_verbs.c, bnxt_re_query_device; rdma-core providers/bnxt_re/main.c',
    versions: 'Linux 6.12 and rdma-core 64, from their sources alone',
  },
  omitsWindowLimit: {
    drivers: [MLX4],
    symptom: 'The device has memory windows, and reports a max_mw of 0.',
    source: 'hw/mlx4/main.c, mlx4_ib_query_device',
    versions: 'Linux 6.12, from its source alone',
  },
  readsAbsentSegment: {
    drivers: [...IRDMA, 'cxgb4', 'erdma'],
    symptom: 'sg_list[0] is read, and by irdma sent, even if num_sge is 0.',
    source: 'rdma-core providers/irdma/uk.c, irdma_uk_rdma_write; cxgb4/qp.c; erdma/erdma_verbs.c',
    versions: 'rdma-core 64, from its source alone',
    avoidedIn: 'native/segments.h, no_segment',
  },
  inlinesFirstSegmentOnly: {
    drivers: IRDMA,
    symptom: 'An inline gather list succeeds, and delivers only its first segment.',
    source: 'rdma-core providers/irdma/uverbs.c, irdma_upost_send',
    versions: 'rdma-core before 44, from its source alone',
    avoidedIn: 'native/send_requests.cc, InlineIfSmall',
  },
  readsEmptySegmentAsLargest: {
    drivers: [...MLX5, MLX4],
    symptom: 'A segment of length 0 stands for 2 GiB, so a message is written past it.',
    source: 'rdma-core providers/mlx5/srq.c, mlx5_post_srq_recv; mlx4/qp.c, __set_data_seg',
    versions: 'rdma-core 64, from its source alone',
    avoidedIn: 'verbs/engine/encoder.ts, encodeSend and encodeScatteredReceive',
  },
  resetsWhenFailedInClosing: {
    drivers: IRDMA,
    symptom: 'On iWARP, a move to the error state just after rdma_disconnect resets TCP.',
    source: 'hw/irdma/verbs.c, irdma_modify_qp',
    versions: 'Linux 6.12, from its source alone',
    avoidedIn: 'cm/connection-link.ts, awaitPeer',
  },
  retriesForeverAtSeven: {
    drivers: ['rxe'],
    symptom: 'With a retry count of 7, a send to a dead peer never fails.',
    source: 'sw/rxe/rxe_comp.c, retry_cnt',
    versions: 'Linux 6.1 and 6.12',
    avoidedIn: 'verbs/queues/joining.ts, DEFAULT_RETRY_COUNT',
  },
  crashesOnSecondInvalidate: {
    drivers: ['rxe'],
    symptom: 'Invalidating a window that the peer has invalidated follows a NULL pointer.',
    source: 'sw/rxe/rxe_mw.c, rxe_do_invalidate_mw',
    versions: 'Linux 6.12, from its source alone',
    avoidedIn: 'verbs/memory/memory-window.ts, revoke',
  },
  wrapsPrivateDataLength: {
    drivers: ['siw'],
    symptom: 'With its own 4 bytes, 252 bytes of private data wrap an 8-bit length to 0.',
    source: 'sw/siw/siw_cm.c, siw_send_mpareqrep',
    versions: 'Linux 6.12',
    avoidedIn: 'cm/handshake.ts, MAX_IWARP_PRIVATE_DATA',
  },
  usesTcpPorts: {
    drivers: ['siw'],
    symptom: 'A port that the connection manager picks as free can be taken in TCP.',
    source: 'sw/siw/siw_cm.c, siw_create_listen',
    versions: 'Linux 6.12',
    avoidedIn: 'cm/bind.ts, FREE_PORT_ATTEMPTS',
  },
  blocksInConnect: {
    drivers: ['siw'],
    symptom: 'rdma_connect waits minutes for a silent peer, and only a signal ends the wait.',
    source: 'sw/siw/siw_cm.c, siw_connect',
    versions: 'Linux 6.12',
    avoidedIn: 'cm/cm-id.ts, interruptConnect',
  },
} as const satisfies Record<string, Quirk>;

export type Quirks = Readonly<Record<keyof typeof QUIRKS, boolean>>;

export function quirksOf(driver = '', folder = ''): Quirks {
  const flags = Object.entries<Quirk>(QUIRKS).map(([name, { drivers, when }]) => [
    name,
    drivers.includes(driver) && (when?.({ driver, folder }) ?? true),
  ]);
  return Object.fromEntries(flags) as Quirks;
}

export function quirksOfDevice(name: string, sysfs = '/sys'): Quirks {
  return quirksOf(driverOf(name, sysfs), `${sysfs}/class/infiniband/${name}`);
}
