// Turns the shared records into chains of work requests, and posts them.
#pragma once

namespace rdma {

class Exports;

void ExportWorkRequests(Exports& exports);

}  // namespace rdma
