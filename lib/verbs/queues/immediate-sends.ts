import type { Received } from '../api';
import { MARK_BYTES } from './pool-memory';

/**
 * For the quirk `reportsImmediateSendAsWrite`. A write leaves its receive buffer alone, so one that
 * has changed the buffer's mark was a send. So may be one that is shorter than the mark, whose bytes
 * are handed over in case. Returns how many bytes to hand over.
 */
export function repairImmediateSend(
  received: Received,
  bufferBytes: number,
  hasChangedMark: boolean,
): number {
  if (received.byteLength > bufferBytes) return 0;
  if (hasChangedMark) received.kind = 'send';
  return hasChangedMark || received.byteLength < MARK_BYTES ? received.byteLength : 0;
}
