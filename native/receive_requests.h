// Turns the records of receives into chains of work requests, and posts them.
#pragma once

namespace rdma {

class Exports;

void ExportReceiveRequests(Exports& exports);

}  // namespace rdma
