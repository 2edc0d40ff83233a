// What /sys, /dev and /proc would say of the simulated devices, for open, access and scandir.
#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>

#include <cstdarg>
#include <fstream>
#include <sstream>

#include "connection_manager.h"
#include "original.h"
#include "queue_pair.h"

namespace simulator {
namespace {

using Files = std::map<std::string, std::string>;

bool StartsWith(std::string_view text, std::string_view start) {
  return text.substr(0, start.size()) == start;
}

// These hide any real device of the machine.
bool IsSimulated(const char* path) {
  return StartsWith(path, "/sys/class/infiniband") || StartsWith(path, "/dev/infiniband") ||
         StartsWith(path, "/sys/class/misc/rdma_cm");
}

Files DeviceFiles() {
  std::array<uint64_t, 2> packets{};
  uint64_t resets = 0;
  if (HostExists()) {
    Call call("open");
    packets = host().packets_sent;
    resets = host().tcp_resets_sent;
  }
  Files files = {{"/dev/infiniband/rdma_cm", ""}, {"/sys/class/misc/rdma_cm/dev", "10:121"}};
  for (const Device& device : Devices()) {
    const std::string node = device.dev_name;
    files["/dev/infiniband/" + node] = "";
    files["/sys/class/infiniband_verbs/" + node + "/ibdev"] = device.name;
    files["/sys/class/infiniband_verbs/" + node + "/dev"] =
        "231:" + std::to_string(192 + device.index);
    const std::string folder = std::string("/sys/class/infiniband/") + device.name;
    files[folder + "/node_desc"] = device.profile->identity.description;
    if (const char* driver = device.profile->identity.driver) {
      files[folder + "/device/uevent"] = std::string("DRIVER=") + driver;
    }
    files[folder + "/ports/1/state"] = "4: ACTIVE";
    files[folder + "/ports/1/phys_state"] = "5: LinkUp";
    files[folder + "/ports/1/rate"] = "2.5 Gb/sec (1X SDR)";
    files[folder + "/ports/1/hw_counters/sent_pkts"] = std::to_string(packets[device.IsIwarp()]);
    if (device.Has(kWaitsForPeerToClose)) {
      files[folder + "/ports/1/hw_counters/ip4OutRsts"] = std::to_string(resets);
    }
  }
  return files;
}

// Empty unless `path` is a folder.
std::set<std::string> NamesIn(std::string path) {
  if (path.back() != '/') path += '/';
  std::set<std::string> names;
  for (const auto& [file, text] : DeviceFiles()) {
    if (!StartsWith(file, path)) continue;
    names.insert(file.substr(path.size(), file.find('/', path.size()) - path.size()));
  }
  return names;
}

// std::ifstream does not come through the functions below.
std::string RealText(const char* path) {
  std::stringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

std::string ProcessStatus() {
  std::string text = RealText("/proc/self/status");
  const size_t start = text.find("VmPin:");
  if (start == std::string::npos) return text;
  Call call("open");
  const std::string line = "VmPin:\t" + std::to_string(host().pinned_bytes / 1024) + " kB";
  return text.replace(start, text.find('\n', start) - start, line);
}

// With the version of rdma-core that a profile stands for, in the names of its libraries.
std::string MemoryMap() {
  std::string text = RealText("/proc/self/maps");
  const auto& [roce, iwarp] = Devices();
  const int version = std::min(roce.profile->identity.rdma_core, iwarp.profile->identity.rdma_core);
  const std::string ending = ".stand-in\n", release = ".so.1.0." + std::to_string(version) + ".0\n";
  for (size_t at = 0; (at = text.find(ending, at)) != std::string::npos;) {
    text.replace(at, ending.size(), release);
  }
  return text;
}

std::string TcpTableField(const sockaddr* address) {
  const Ip ip = Ip::Of(address);
  std::string field;
  char part[16];
  for (int i = ip.IsV4() ? 12 : 0; i < 16; i += 4) {
    uint32_t word;
    memcpy(&word, &ip.bytes[i], sizeof word);
    snprintf(part, sizeof part, "%08X", word);
    field += part;
  }
  snprintf(part, sizeof part, ":%04X", PortOf(address));
  return field + part;
}

// The kernel's table, and a row for each simulated connection that is retransmitting.
std::string TcpTable(const char* path, sa_family_t family) {
  std::string text = RealText(path);
  Call call("open");
  for (const auto& [number, qp] : host().queue_pairs) {
    if (!qp->stalled_since || !qp->Has(kUsesKernelTcp) || qp->id == nullptr) continue;
    const rdma_addr& ends = qp->id->route.addr;
    if (ends.src_addr.sa_family != family) continue;
    // The first comes after 200 ms, and each wait is twice the last.
    unsigned retransmissions = 0;
    Time waits = (Now() - *qp->stalled_since) / host().Scaled(200 * kMillisecond) + 1;
    while ((waits /= 2) > 0) ++retransmissions;
    char counts[64];
    snprintf(counts, sizeof counts, " 01 00000001:00000000 01:00000014 %08X 0 0 0\n",
             retransmissions);
    text += "   0: " + TcpTableField(&ends.src_addr) + " " + TcpTableField(&ends.dst_addr) + counts;
  }
  return text;
}

int OpenText(const std::string& text) {
  const int fd = memfd_create("simulated", MFD_CLOEXEC);
  if (fd < 0 || pwrite(fd, text.data(), text.size(), 0) >= 0) return fd;
  close(fd);
  return MinusOneWith(EIO);
}

int OpenFile(const char* path, int flags, va_list rest) {
  if (IsSimulated(path)) {
    const Files files = DeviceFiles();
    const auto found = files.find(path);
    if (found != files.end()) return OpenText(found->second + "\n");
    return MinusOneWith(NamesIn(path).empty() ? ENOENT : EISDIR);
  }
  if (strcmp(path, "/proc/self/maps") == 0) return OpenText(MemoryMap());
  if (HostExists()) {
    if (strcmp(path, "/proc/self/status") == 0) return OpenText(ProcessStatus());
    if (strcmp(path, "/proc/net/tcp") == 0) return OpenText(TcpTable(path, AF_INET));
    if (strcmp(path, "/proc/net/tcp6") == 0) return OpenText(TcpTable(path, AF_INET6));
  }
  const bool creates = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
  return ORIGINAL(open64)(path, flags, creates ? va_arg(rest, mode_t) : 0);
}

}  // namespace

EXPORT int open64(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int fd = OpenFile(path, flags, rest);
  va_end(rest);
  return fd;
}

EXPORT int access(const char* path, int mode) noexcept {
  if (!IsSimulated(path)) return ORIGINAL(access)(path, mode);
  return DeviceFiles().count(path) > 0 || !NamesIn(path).empty() ? 0 : MinusOneWith(ENOENT);
}

EXPORT int scandir64(const char* path, dirent64*** result, int (*filter)(const dirent64*),
                     int (*compare)(const dirent64**, const dirent64**)) {
  if (!IsSimulated(path)) return ORIGINAL(scandir64)(path, result, filter, compare);
  const std::set<std::string> names = NamesIn(path);
  if (names.empty()) return MinusOneWith(DeviceFiles().count(path) > 0 ? ENOTDIR : ENOENT);
  *result = static_cast<dirent64**>(calloc(names.size(), sizeof(dirent64*)));
  int count = 0;
  for (const std::string& name : names) {
    dirent64 entry{};
    snprintf(entry.d_name, sizeof entry.d_name, "%s", name.c_str());
    if (filter != nullptr && filter(&entry) == 0) continue;
    *((*result)[count++] = static_cast<dirent64*>(malloc(sizeof entry))) = entry;
  }
  return count;
}

// Which of these names libuv calls depends on how it was compiled.
EXPORT int open(const char*, int, ...) __attribute__((alias("open64")));
EXPORT int __open_2(const char* path, int flags) { return open64(path, flags); }
EXPORT int __open64_2(const char* path, int flags) { return open64(path, flags); }

EXPORT int scandir(const char* path, dirent*** result, int (*filter)(const dirent*),
                   int (*compare)(const dirent**, const dirent**)) {
  static_assert(sizeof(dirent) == sizeof(dirent64));
  return scandir64(path, reinterpret_cast<dirent64***>(result),
                   reinterpret_cast<int (*)(const dirent64*)>(filter),
                   reinterpret_cast<int (*)(const dirent64**, const dirent64**)>(compare));
}

}  // namespace simulator
