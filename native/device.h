// Finds devices and reads their attributes.
#pragma once

#include <infiniband/verbs.h>

#include <string>

namespace rdma {

class Exports;

ibv_context* OpenDevice(const std::string& name);

void ExportDevices(Exports& exports);

}  // namespace rdma
