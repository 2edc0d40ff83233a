#include "resource.h"

#include <algorithm>

namespace rdma {

void Dispose(Resource* resource) {
  // Destroying an inherited object would destroy the parent's.
  if (resource->Inherited()) return;
  try {
    resource->Destroy();
  } catch (const SystemError&) {
    // Nobody is left to tell. The kernel reclaims the object when its descriptor closes.
  }
  delete resource;
}

uint32_t HandleTable::Add(std::shared_ptr<Resource> resource, Kind kind) {
  if (free_.empty()) {
    if (entries_.size() > kIndexMask) throw SystemError{"handle", EMFILE};
    free_.push_back(static_cast<uint32_t>(entries_.size()));
    entries_.emplace_back();
  }
  uint32_t index = free_.back();
  free_.pop_back();
  Entry& entry = entries_[index];
  uint32_t generation = (entry.handle >> kIndexBits) % kGenerations + 1;
  entry.handle = resource->handle = generation << kIndexBits | index;
  entry.kind = kind;
  entry.resource = std::move(resource);
  return entry.handle;
}

Resource& HandleTable::Any(uint32_t handle) const {
  const Entry* entry = EntryOf(handle);
  if (entry == nullptr) throw SystemError{"handle", EBADF};
  return *entry->resource;
}

std::shared_ptr<Resource> HandleTable::Remove(uint32_t handle) {
  Any(handle).Detach();
  ++removals_;
  free_.push_back(handle & kIndexMask);
  return std::move(entries_[handle & kIndexMask].resource);
}

std::vector<std::shared_ptr<Resource>> HandleTable::RemoveAll() {
  std::vector<Entry> entries = std::exchange(entries_, {});
  ++removals_;
  free_.clear();
  std::sort(entries.begin(), entries.end(),
            [](const Entry& a, const Entry& b) { return a.kind < b.kind; });
  std::vector<std::shared_ptr<Resource>> resources;
  for (Entry& entry : entries) {
    if (!entry.resource) continue;
    entry.resource->Detach();
    resources.push_back(std::move(entry.resource));
  }
  return resources;
}

}  // namespace rdma
