/**
 * The layouts of native/shared_arrays.h, in 32-bit words. A test compares them with the addon's.
 * As literals they keep the data path's functions short enough for V8 to inline.
 */

export const enum Shared {
  BatchSize = 32,
  IndexMask = 0xfff,
  SequenceMask = 0x3fff_ffff,
  Completions = 4,
  WokenQueues = 452,
  Receives = 484,
  Segments = 708,
}

export const enum Call {
  Handle,
  Count,
  First,
  Result,
}

export const enum Segment {
  Region,
  OffsetLow,
  Length,
  OffsetHigh,
  Words,
}

/** The addon ignores the bits between `Solicited` and the count of segments. */
export const enum Control {
  OpcodeMask = 7,
  WithImmediate = 1 << 3,
  WithInvalidate = 1 << 4,
  Fence = 1 << 5,
  Wide = 1 << 6,
  Solicited = 1 << 7,
  SegmentsShift = 16,
}

export const enum SendRecord {
  Control,
  Id,
  Region,
  OffsetLow,
  /** Of a list, the total. */
  Length,
  OffsetHigh,
  AddressLow,
  RemoteOffsetLow,
  Rkey,
  AddressHigh,
  RemoteOffsetHigh,
  Immediate,
  Operand,
  Swap = 14,
  Target = Swap,
  Words = 16,
  /** Multiplies by `Words`. */
  Shift = 4,
}

export const enum ReceiveRecord {
  Slot,
  Segments,
  Generation,
  Segment,
  Words = 7,
}

export const enum CompletionRecord {
  Slot,
  Sequence,
  Status,
  Count,
  Opcode,
  ByteLength,
  Flags,
  Immediate,
  VendorError,
  QpNumber,
  SourceQpNumber,
  SourceLid,
  ServiceLevel,
  PathBits,
  Words,
}

export const enum CompletionFlag {
  GlobalRoute = 1 << 0,
  WithImmediate = 1 << 1,
  ChecksumOk = 1 << 2,
  WithInvalidate = 1 << 3,
}
