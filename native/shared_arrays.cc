#include "shared_arrays.h"

#include "addon.h"

namespace rdma {

// Positions are given in 32-bit words.
#define WORD(type, member) (offsetof(type, member) / 4)

void ExportLayouts(Exports& exports) {
  exports.Constants("limits", {{"maxSegments", kMaxSegments}});
  exports.Constants("Shared", {{"BatchSize", kBatchSize},
                               {"IndexMask", kIndexMask},
                               {"SequenceMask", kSequenceMask},
                               {"Completions", WORD(SharedArrays, completions)},
                               {"WokenQueues", WORD(SharedArrays, woken_queues)},
                               {"Receives", WORD(SharedArrays, receives)},
                               {"Segments", WORD(SharedArrays, segments)}});
  exports.Constants("Call", {{"Handle", WORD(SharedArrays, call.handle)},
                             {"Count", WORD(SharedArrays, call.count)},
                             {"First", WORD(SharedArrays, call.first)},
                             {"Result", WORD(SharedArrays, call.result)}});
  exports.Constants("Segment", {{"Words", sizeof(Segment) / 4},
                                {"Region", WORD(Segment, region)},
                                {"OffsetLow", WORD(Segment, offset_low)},
                                {"Length", WORD(Segment, length)},
                                {"OffsetHigh", WORD(Segment, offset_high)}});
  exports.Constants("Control", {{"OpcodeMask", kOpcodeMask},
                                {"WithImmediate", kWithImmediate},
                                {"WithInvalidate", kWithInvalidate},
                                {"Fence", kFence},
                                {"Solicited", kSolicited},
                                {"Wide", kWide},
                                {"SegmentsShift", kSegmentsShift}});
  exports.Constants("SendRecord", {{"Words", sizeof(SendRecord) / 4},
                                   {"Shift", __builtin_ctz(sizeof(SendRecord) / 4)},
                                   {"Control", WORD(SendRecord, control)},
                                   {"Id", WORD(SendRecord, id)},
                                   {"Region", WORD(SendRecord, segment.region)},
                                   {"OffsetLow", WORD(SendRecord, segment.offset_low)},
                                   {"Length", WORD(SendRecord, segment.length)},
                                   {"OffsetHigh", WORD(SendRecord, segment.offset_high)},
                                   {"AddressLow", WORD(SendRecord, address_low)},
                                   {"RemoteOffsetLow", WORD(SendRecord, remote_offset_low)},
                                   {"Rkey", WORD(SendRecord, rkey)},
                                   {"AddressHigh", WORD(SendRecord, address_high)},
                                   {"RemoteOffsetHigh", WORD(SendRecord, remote_offset_high)},
                                   {"Immediate", WORD(SendRecord, immediate)},
                                   {"Operand", WORD(SendRecord, operand_low)},
                                   {"Swap", WORD(SendRecord, swap_low)},
                                   {"Target", WORD(SendRecord, swap_low)}});
  exports.Constants("ReceiveRecord", {{"Words", sizeof(ReceiveRecord) / 4},
                                      {"Slot", WORD(ReceiveRecord, slot)},
                                      {"Segments", WORD(ReceiveRecord, segments)},
                                      {"Generation", WORD(ReceiveRecord, generation)},
                                      {"Segment", WORD(ReceiveRecord, segment)}});
  exports.Constants("CompletionRecord", {{"Words", sizeof(Completion) / 4},
                                         {"Slot", WORD(Completion, slot)},
                                         {"Sequence", WORD(Completion, sequence)},
                                         {"Status", WORD(Completion, status)},
                                         {"Count", WORD(Completion, count)},
                                         {"Opcode", WORD(Completion, opcode)},
                                         {"ByteLength", WORD(Completion, byte_length)},
                                         {"Flags", WORD(Completion, flags)},
                                         {"Immediate", WORD(Completion, immediate)},
                                         {"VendorError", WORD(Completion, vendor_error)},
                                         {"QpNumber", WORD(Completion, qp_number)},
                                         {"SourceQpNumber", WORD(Completion, source_qp_number)},
                                         {"SourceLid", WORD(Completion, source_lid)},
                                         {"ServiceLevel", WORD(Completion, service_level)},
                                         {"PathBits", WORD(Completion, path_bits)}});
  exports.Constants("CompletionFlag", {{"GlobalRoute", IBV_WC_GRH},
                                       {"WithImmediate", IBV_WC_WITH_IMM},
                                       {"ChecksumOk", IBV_WC_IP_CSUM_OK},
                                       {"WithInvalidate", IBV_WC_WITH_INV}});
}

}  // namespace rdma
