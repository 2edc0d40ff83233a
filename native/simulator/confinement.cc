// Keeps the simulated addresses on this machine, since they may belong to real hosts on its
// network. Each is replaced by a loopback address, and the rest of their subnets is refused. Unless
// the settings open the network, so is every other address but loopback, and so is DNS.
#include <netdb.h>
#include <sys/socket.h>

#include <string>
#include <vector>

#include "addresses.h"
#include "host.h"
#include "original.h"

namespace simulator {
namespace {

// A resolver on loopback would pass the question on.
constexpr uint16_t kDnsPort = 53;

bool IsIpAddress(const sockaddr* address, socklen_t length) {
  if (address == nullptr || length < sizeof(sockaddr_in)) return false;
  return address->sa_family == AF_INET ||
         (address->sa_family == AF_INET6 && length >= offsetof(sockaddr_in6, sin6_scope_id));
}

void ReplaceIp(sockaddr* address, const Ip& ip) {
  auto* raw = reinterpret_cast<char*>(address);
  if (address->sa_family == AF_INET) {
    memcpy(raw + offsetof(sockaddr_in, sin_addr), &ip.bytes[12], 4);
  } else {
    memcpy(raw + offsetof(sockaddr_in6, sin6_addr), ip.bytes.data(), 16);
  }
}

bool ReachesNetwork() { return InitialSettings().reaches_network; }

// An address as the kernel is to see it.
class Confined {
 public:
  Confined(const void* address, socklen_t length) : given_(static_cast<const sockaddr*>(address)) {
    if (!IsIpAddress(given_, length)) return;
    const Ip ip = Ip::Of(given_);
    local_index = IndexOfLocal(ip);
    is_allowed = local_index >= 0 || ip.IsLoopback() || ip.IsWildcard() ||
                 (ReachesNetwork() && !IsOnASubnet(ip));
    is_reachable = is_allowed && (ReachesNetwork() || PortOf(given_) != kDnsPort);
    if (local_index < 0) return;
    memcpy(&replaced_, given_, std::min<size_t>(length, sizeof replaced_));
    ReplaceIp(get(), LoopbackFor(local_index));
  }

  sockaddr* get() {
    return local_index < 0 ? const_cast<sockaddr*>(given_)
                           : reinterpret_cast<sockaddr*>(&replaced_);
  }

  int local_index = -1;
  bool is_allowed = true, is_reachable = true;

 private:
  const sockaddr* given_;
  sockaddr_storage replaced_{};
};

// Gives the caller the simulated address that a loopback address stands for.
template <typename Result>
Result Reveal(Result result, void* found, const socklen_t* length, socklen_t room) {
  auto* address = static_cast<sockaddr*>(found);
  if (result < 0 || length == nullptr || !IsIpAddress(address, std::min(*length, room))) {
    return result;
  }
  for (int i = 0; i < kLocalAddresses; ++i) {
    const Ip& ip = LocalAddresses()[i].ip;
    if (Ip::Of(address) == LoopbackFor(i) && (ip.IsV4() || address->sa_family == AF_INET6)) {
      ReplaceIp(address, ip);
    }
  }
  return result;
}

socklen_t RoomIn(const socklen_t* length) { return length == nullptr ? 0 : *length; }

// The C library looks up a zone by itself, and does not know the simulated interfaces.
std::string WithNumericZone(std::string name) {
  const size_t zone = name.find('%') + 1;
  for (const Device& device : Devices()) {
    if (zone > 0 && name.substr(zone) == device.interface) {
      return name.substr(0, zone) + std::to_string(device.interface_index);
    }
  }
  return name;
}

}  // namespace

// Where the kernel allows this option, it holds whatever call the caller then sends with.
EXPORT int socket(int family, int type, int protocol) noexcept {
  const int fd = ORIGINAL(socket)(family, type, protocol);
  if (fd >= 0 && (family == AF_INET || family == AF_INET6) && !ReachesNetwork()) {
    setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "lo", 3);
  }
  return fd;
}

EXPORT int bind(int fd, const sockaddr* address, socklen_t length) noexcept {
  Confined confined(address, length);
  if (!confined.is_allowed) return MinusOneWith(EADDRNOTAVAIL);
  return ORIGINAL(bind)(fd, confined.get(), length);
}

EXPORT int connect(int fd, const sockaddr* address, socklen_t length) {
  Confined confined(address, length);
  if (!confined.is_reachable) return MinusOneWith(ENETUNREACH);
  if (confined.local_index >= 0) {
    // A client of a machine's own address has that address too. It fails if `fd` is bound already.
    sockaddr_storage source{};
    memcpy(&source, confined.get(), std::min<size_t>(length, sizeof source));
    memset(reinterpret_cast<sockaddr*>(&source)->sa_data, 0, sizeof(in_port_t));
    ORIGINAL(bind)(fd, reinterpret_cast<sockaddr*>(&source), length);
  }
  return ORIGINAL(connect)(fd, confined.get(), length);
}

EXPORT ssize_t sendto(int fd, const void* data, size_t size, int flags, const sockaddr* address,
                      socklen_t length) {
  Confined confined(address, length);
  if (!confined.is_reachable) return MinusOneWith(ENETUNREACH);
  return ORIGINAL(sendto)(fd, data, size, flags, confined.get(), length);
}

EXPORT ssize_t sendmsg(int fd, const msghdr* message, int flags) {
  Confined confined(message->msg_name, message->msg_namelen);
  if (!confined.is_reachable) return MinusOneWith(ENETUNREACH);
  msghdr copy = *message;
  copy.msg_name = confined.get();
  return ORIGINAL(sendmsg)(fd, &copy, flags);
}

EXPORT int sendmmsg(int fd, mmsghdr* messages, unsigned count, int flags) {
  for (unsigned i = 0; i < count; ++i) {
    const ssize_t sent = sendmsg(fd, &messages[i].msg_hdr, flags);
    if (sent < 0) return i == 0 ? -1 : i;
    messages[i].msg_len = sent;
  }
  return count;
}

EXPORT int getsockname(int fd, sockaddr* address, socklen_t* length) noexcept {
  const socklen_t room = RoomIn(length);
  return Reveal(ORIGINAL(getsockname)(fd, address, length), address, length, room);
}

EXPORT int getpeername(int fd, sockaddr* address, socklen_t* length) noexcept {
  const socklen_t room = RoomIn(length);
  return Reveal(ORIGINAL(getpeername)(fd, address, length), address, length, room);
}

// Without the network, only numeric addresses and "localhost" resolve.
EXPORT int getaddrinfo(const char* name, const char* service, const addrinfo* given,
                       addrinfo** result) {
  const auto original = ORIGINAL(getaddrinfo);
  addrinfo hints = given ? *given : addrinfo{};
  hints.ai_flags = (hints.ai_flags | AI_NUMERICHOST) & ~AI_ADDRCONFIG;
  if (name == nullptr) return original(name, service, &hints, result);
  if (ReachesNetwork()) {
    const int error = original(WithNumericZone(name).c_str(), service, &hints, result);
    return error == EAI_NONAME ? original(name, service, given, result) : error;
  }
  if (strcasecmp(name, "localhost") == 0 && !(given && (given->ai_flags & AI_NUMERICHOST))) {
    if (!HasSpareDescriptor()) return EAI_SYSTEM;
    name = hints.ai_family == AF_INET6 ? "::1" : "127.0.0.1";
  }
  return original(WithNumericZone(name).c_str(), service, &hints, result);
}

EXPORT int getnameinfo(const sockaddr* address, socklen_t length, char* name, socklen_t name_room,
                       char* service, socklen_t service_room, int flags) {
  if (!ReachesNetwork() || (IsIpAddress(address, length) && IsOnASubnet(Ip::Of(address)))) {
    flags |= NI_NUMERICHOST;
  }
  const int error =
      ORIGINAL(getnameinfo)(address, length, name, name_room, service, service_room, flags);
  char* zone = error == 0 && name != nullptr && name_room > 0 ? strchr(name, '%') : nullptr;
  for (const Device& device : Devices()) {
    if (zone == nullptr || zone + 1 != std::to_string(device.interface_index)) continue;
    snprintf(zone + 1, name + name_room - zone - 1, "%s", device.interface);
  }
  return error;
}

}  // namespace simulator
