// Turns the records of sends into chains of work requests, and posts them.
#pragma once

namespace rdma {

class Exports;

void ExportSendRequests(Exports& exports);

}  // namespace rdma
