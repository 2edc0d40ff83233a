#include "memory.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "original.h"
#include "queue_pair.h"

#undef ibv_reg_mr

namespace simulator {
namespace {

constexpr unsigned kRemoteChanges = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

// Without the lock, since the device goes on meanwhile.
void SleepAsDriverDoes(size_t length) {
  double microseconds;
  {
    Call call("ibv_reg_mr");
    const Settings& link = host().settings;
    microseconds = link.register_cost + link.register_cost_per_mib * length / (1 << 20);
  }
  if (microseconds > 0) usleep(std::min(microseconds, 1e9));
}

uint32_t NewKey() {
  Host& self = host();
  uint32_t& index = self.last_key_index;
  do {
    index = index % 0xffffff + 1;
  } while (self.regions.count(index) > 0 || self.windows.count(index) > 0);
  return index << 8 | self.chance.Below(256);
}

bool Covers(uint64_t start, uint64_t size, uint64_t address, uint64_t length) {
  return address >= start && length <= size && address - start <= size - length;
}

Region* FindRegion(ibv_pd* pd, uint32_t key, uint64_t address, uint64_t length, unsigned access) {
  const auto found = host().regions.find(key >> 8);
  if (found == host().regions.end()) return nullptr;
  Region* region = found->second;
  const bool allowed = region->lkey == key && region->pd == pd &&
                       (region->access & access) == access &&
                       Covers(region->iova, region->length, address, length);
  return allowed ? region : nullptr;
}

Window* FindWindow(const ibv_qp& qp, uint32_t key) {
  const auto found = host().windows.find(key >> 8);
  return found != host().windows.end() && found->second->pd == qp.pd ? found->second : nullptr;
}

Window* FindBoundWindow(const ibv_qp& qp, uint32_t key) {
  Window* window = FindWindow(qp, key);
  if (window == nullptr || window->region == nullptr || window->bound_key != key) return nullptr;
  return window->type == IBV_MW_TYPE_1 || window->qp_number == qp.qp_num ? window : nullptr;
}

void Unbind(Window& window) {
  if (window.region != nullptr) --std::exchange(window.region, nullptr)->children;
}

// Calls `copy(region, address, bytes done, bytes)` for each part of the range.
template <typename Copy>
bool ForEachPart(ibv_pd* pd, const Segments& segments, uint64_t offset, size_t length,
                 unsigned access, Copy copy) {
  size_t done = 0;
  for (const ibv_sge& segment : segments) {
    if (done == length) break;
    if (offset >= segment.length) {
      offset -= segment.length;
      continue;
    }
    const size_t part = std::min<uint64_t>(segment.length - offset, length - done);
    // A NIC checks only what it touches. The check of the whole is stricter, where it can be made.
    const uint64_t checked = segment.length == kLargestSegment ? offset + part : segment.length;
    const Region* region = FindRegion(pd, segment.lkey, segment.addr, checked, access);
    if (region == nullptr) return false;
    copy(*region, segment.addr + std::exchange(offset, 0), done, part);
    done += part;
  }
  return done == length;
}

int CheckRegistration(Call& call, ibv_pd* pd, size_t length, unsigned access) {
  if (call.Find<Domain>(pd) == nullptr || length == 0) return EINVAL;
  if (access & IBV_ACCESS_ON_DEMAND) return EOPNOTSUPP;
  if ((access & kRemoteChanges) && !(access & IBV_ACCESS_LOCAL_WRITE)) return EINVAL;
  return call.InjectedFailure();
}

Region* NewRegion(ibv_pd* pd, void* memory, size_t length, uint64_t iova, unsigned access) {
  Region* region = host().Create<Region>();
  region->context = pd->context;
  region->pd = pd;
  region->addr = memory;
  region->length = length;
  region->lkey = region->rkey = NewKey();
  region->iova = iova;
  region->access = host().last_request.access = access;
  host().regions[region->lkey >> 8] = region;
  host().regions_by_address.emplace(reinterpret_cast<uint64_t>(memory), region);
  ++DomainOf(pd).children;
  return region;
}

bool IsNamedByPostedWork(const Region& region) {
  const auto names = [&](const auto& work) {
    return std::any_of(work.segments.begin(), work.segments.end(), [&](const ibv_sge& segment) {
      return segment.lkey == region.lkey && segment.length > 0;
    });
  };
  const auto any = [&](const auto& queue) {
    return std::any_of(queue.begin(), queue.end(), names);
  };
  const Domain& domain = DomainOf(region.pd);
  for (const QueuePair* qp : domain.queue_pairs) {
    if (qp->state == IBV_QPS_ERR) continue;
    if (any(qp->sends) || any(qp->receives) || (qp->filling && names(*qp->filling))) return true;
  }
  return std::any_of(domain.shared_queues.begin(), domain.shared_queues.end(),
                     [&](const SharedReceiveQueue* queue) { return any(queue->receives); });
}

}  // namespace

uint64_t LengthOf(const Segments& segments) {
  uint64_t length = 0;
  for (const ibv_sge& segment : segments) length += segment.length;
  return length;
}

void ReadRegion(const Region& region, uint64_t address, void* to, size_t length) {
  if (region.unmapped) return host().chance.Scramble(to, length);
  memcpy(to, static_cast<uint8_t*>(region.addr) + (address - region.iova), length);
}

void WriteRegion(const Region& region, uint64_t address, const void* from, size_t length) {
  if (region.unmapped) return;
  memcpy(static_cast<uint8_t*>(region.addr) + (address - region.iova), from, length);
}

bool Gather(ibv_pd* pd, const Segments& from, uint64_t offset, uint8_t* to, size_t length) {
  return ForEachPart(pd, from, offset, length, 0,
                     [&](const Region& region, uint64_t address, size_t done, size_t part) {
                       ReadRegion(region, address, to + done, part);
                     });
}

bool Scatter(ibv_pd* pd, const Segments& to, uint64_t offset, const uint8_t* from, size_t length,
             unsigned access) {
  return ForEachPart(pd, to, offset, length, access,
                     [&](const Region& region, uint64_t address, size_t done, size_t part) {
                       WriteRegion(region, address, from + done, part);
                     });
}

Region* FindRemote(const ibv_qp& qp, uint32_t rkey, uint64_t address, uint64_t length,
                   unsigned access) {
  const Window* window = FindBoundWindow(qp, rkey);
  if (window == nullptr) return FindRegion(qp.pd, rkey, address, length, access);
  const bool allowed = (window->access & access) == access &&
                       Covers(window->address, window->length, address, length);
  return allowed ? window->region : nullptr;
}

void OnUnmap(uint64_t start, uint64_t length) {
  auto& regions = host().regions_by_address;
  for (auto each = regions.lower_bound(start); each != regions.end(); ++each) {
    if (each->first - start >= length) break;
    Region& region = *each->second;
    if (!std::exchange(region.unmapped, true) && IsNamedByPostedWork(region)) {
      host().Violation("munmap: posted work names that memory");
    }
  }
}

EXPORT ibv_pd* ibv_alloc_pd(ibv_context* handle) {
  Call call("ibv_alloc_pd");
  Context* context = call.Find<Context>(handle);
  if (context == nullptr) return NullWith(EINVAL);
  if (int error = call.InjectedFailure()) return NullWith(error);
  Domain* domain = host().Create<Domain>();
  domain->context = context;
  ++context->children;
  return domain;
}

EXPORT int ibv_dealloc_pd(ibv_pd* pd) {
  Call call("ibv_dealloc_pd");
  Domain* domain = call.Find<Domain>(pd);
  if (domain == nullptr) return EINVAL;
  if (int error = call.PrepareToDestroy(*domain)) return error;
  --ContextOf(pd->context).children;
  host().Destroy(*domain);
  return 0;
}

EXPORT ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* memory, size_t length, uint64_t iova,
                                unsigned access) {
  SleepAsDriverDoes(length);
  Call call("ibv_reg_mr");
  if (int error = CheckRegistration(call, pd, length, access)) return NullWith(error);
  // Every page of every registration is charged.
  const uint64_t page = sysconf(_SC_PAGESIZE);
  const auto start = reinterpret_cast<uint64_t>(memory);
  const uint64_t pinned = (start % page + length + page - 1) / page * page;
  Pinning pinning;
  if (int error = pinning.Replace(pinned)) return NullWith(error);
  if (msync(reinterpret_cast<void*>(start - start % page), pinned, MS_ASYNC) != 0) {
    pinning.Release();
    return NullWith(EFAULT);
  }
  Region* region = NewRegion(pd, memory, length, iova, access);
  region->pinning = pinning;
  return region;
}

EXPORT ibv_mr* ibv_reg_mr(ibv_pd* pd, void* memory, size_t length, int access) {
  return ibv_reg_mr_iova2(pd, memory, length, reinterpret_cast<uint64_t>(memory), access);
}

// A regular file stands for the dma-buf, and the device reaches it through a mapping of its own.
EXPORT ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int fd,
                                 int access) {
  Call call("ibv_reg_dmabuf_mr");
  if (call.Find<Domain>(pd) == nullptr) return NullWith(EINVAL);
  if (!DeviceOf(pd->context).Has(kDmaBuf)) return NullWith(EOPNOTSUPP);
  if (int error = CheckRegistration(call, pd, length, access)) return NullWith(error);
  struct stat file;
  if (fstat(fd, &file) != 0) return nullptr;
  if (!S_ISREG(file.st_mode) || !Covers(0, file.st_size, offset, length)) return NullWith(EINVAL);
  void* mapping = mmap(nullptr, offset + length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (mapping == MAP_FAILED) return NullWith(EINVAL);
  Region* region = NewRegion(pd, static_cast<uint8_t*>(mapping) + offset, length, iova, access);
  region->dma_buf_offset = offset;
  return region;
}

EXPORT int ibv_dereg_mr(ibv_mr* mr) {
  Call call("ibv_dereg_mr");
  Region* region = call.Find<Region>(mr);
  if (region == nullptr) return EINVAL;
  if (int error = call.PrepareToDestroy(*region)) return error;
  if (IsNamedByPostedWork(*region)) call.Violation("posted work names the region");
  Host& self = host();
  if (const auto offset = region->dma_buf_offset) {
    ORIGINAL(munmap)(static_cast<uint8_t*>(mr->addr) - *offset, *offset + mr->length);
  }
  self.regions.erase(mr->lkey >> 8);
  auto entry = self.regions_by_address.lower_bound(reinterpret_cast<uint64_t>(mr->addr));
  while (entry->second != region) ++entry;
  self.regions_by_address.erase(entry);
  --DomainOf(mr->pd).children;
  self.Destroy(*region);
  return 0;
}

ibv_mw* AllocateWindow(ibv_pd* pd, ibv_mw_type type) {
  Call call("ibv_alloc_mw");
  Domain* domain = call.Find<Domain>(pd);
  if (domain == nullptr) return NullWith(EINVAL);
  if (type == IBV_MW_TYPE_2 && !DeviceOf(pd->context).Has(kWindowsType2)) return NullWith(EINVAL);
  if (int error = call.InjectedFailure()) return NullWith(error);
  Window* window = host().Create<Window>();
  window->context = pd->context;
  window->pd = pd;
  window->type = type;
  window->rkey = NewKey();
  host().windows[window->rkey >> 8] = window;
  ++domain->children;
  return window;
}

int DeallocateWindow(ibv_mw* mw) {
  Call call("ibv_dealloc_mw");
  Window* window = call.Find<Window>(mw);
  if (window == nullptr) return EINVAL;
  Unbind(*window);
  host().windows.erase(mw->rkey >> 8);
  --DomainOf(mw->pd).children;
  host().Destroy(*window);
  return 0;
}

bool BindWindow(const ibv_qp& qp, const WindowBind& bind) {
  Window* window = FindWindow(qp, bind.new_key);
  if (window == nullptr || (window->type == IBV_MW_TYPE_2 && window->region)) return false;
  if (bind.length == 0) {
    Unbind(*window);
    return window->type == IBV_MW_TYPE_1;
  }
  const unsigned needed =
      IBV_ACCESS_MW_BIND | (bind.access & kRemoteChanges ? IBV_ACCESS_LOCAL_WRITE : 0);
  Region* region = FindRegion(qp.pd, bind.region_key, bind.address, bind.length, needed);
  if (region == nullptr) return false;
  Unbind(*window);
  ++region->children;
  window->region = region;
  window->bound_key = bind.new_key;
  window->address = bind.address;
  window->length = bind.length;
  window->access = bind.access;
  window->qp_number = qp.qp_num;
  return true;
}

bool InvalidateWindow(const ibv_qp& qp, uint32_t rkey) {
  Window* window = FindBoundWindow(qp, rkey);
  if (window == nullptr || window->type != IBV_MW_TYPE_2) return false;
  Unbind(*window);
  return true;
}

}  // namespace simulator
