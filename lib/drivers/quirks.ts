/**
 * Where a driver departs from the documented behaviour of verbs and the connection manager.
 * Other code reads the flags, and never asks which driver it has.
 */

interface Quirk {
  drivers: readonly string[];
  /** What goes wrong without the workaround. */
  symptom: string;
  /** In Linux's drivers/infiniband, or in rdma-core. */
  source: string;
  /** Where it has been seen. It is assumed of every version. */
  versions: string;
  /** Where a workaround harms no driver, it is made for all, here, and nothing reads the flag. */
  avoidedIn?: string;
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
  omitsLastReceiveEvent: {
    drivers: ['siw'],
    symptom: 'IBV_EVENT_QP_LAST_WQE_REACHED never comes, so waiting for it only delays a close.',
    source: 'sw/siw/siw_qp.c',
    versions: 'Linux 6.12',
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

export function quirksOf(driver = ''): Quirks {
  const flags = Object.entries<Quirk>(QUIRKS).map(([name, { drivers }]) => [
    name,
    drivers.includes(driver),
  ]);
  return Object.fromEntries(flags) as Quirks;
}
