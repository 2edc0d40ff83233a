import { CompletionRecord, Shared } from '../../binding/layouts';
import { sharedArrays } from '../../binding/shared-arrays';

const shared = sharedArrays();

/** What the device reports of a receive or a failure. It is valid only while that is handled. */
export class Completion {
  /** Its first word in the shared array. */
  at = 0;

  get status(): number {
    return this.read(CompletionRecord.Status);
  }

  get opcode(): number {
    return this.read(CompletionRecord.Opcode);
  }

  get byteLength(): number {
    return this.read(CompletionRecord.ByteLength) >>> 0;
  }

  get flags(): number {
    return this.read(CompletionRecord.Flags);
  }

  /** Or the key that was invalidated. */
  get immediate(): number {
    return this.read(CompletionRecord.Immediate) >>> 0;
  }

  get vendorError(): number {
    return this.read(CompletionRecord.VendorError) >>> 0;
  }

  get qpNumber(): number {
    return this.read(CompletionRecord.QpNumber);
  }

  get sourceQpNumber(): number {
    return this.read(CompletionRecord.SourceQpNumber);
  }

  get sourceLid(): number {
    return this.read(CompletionRecord.SourceLid);
  }

  /** Which of the port's LIDs a datagram was sent to. */
  get pathBits(): number {
    return this.read(CompletionRecord.PathBits) & 127;
  }

  get serviceLevel(): number {
    return this.read(CompletionRecord.ServiceLevel) & 15;
  }

  private read(field: CompletionRecord): number {
    return shared.words[(this.at & Shared.IndexMask) + field];
  }
}
