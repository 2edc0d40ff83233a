// Shows loopback and the simulated network interfaces, in place of the machine's.
#include <ifaddrs.h>
#include <net/if.h>

#include "addresses.h"
#include "host.h"
#include "original.h"

namespace simulator {
namespace {

struct InterfaceList {
  struct Entry : ifaddrs {
    sockaddr_storage address, mask;
  };

  InterfaceList() {
    Add("lo", Ip::Parse("::ffff:127.0.0.1"), "::ffff:255.0.0.0", IFF_LOOPBACK);
    Add("lo", Ip::Parse("::1"), "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff", IFF_LOOPBACK);
    for (const auto& [ip, device] : LocalAddresses()) {
      Add(device->interface, ip, ip.IsV4() ? "::ffff:255.255.255.0" : "ffff:ffff:ffff:ffff::", 0);
    }
  }

  void Add(const char* name, const Ip& ip, const char* mask, unsigned flags) {
    Entry& entry = entries[count];
    if (count++ > 0) entries[count - 2].ifa_next = &entry;
    entry.address = ip.WithPort(0);
    entry.mask = Ip::Parse(mask).WithPort(0);
    entry.ifa_name = const_cast<char*>(name);
    entry.ifa_flags = IFF_UP | IFF_RUNNING | flags;
    entry.ifa_addr = reinterpret_cast<sockaddr*>(&entry.address);
    entry.ifa_netmask = reinterpret_cast<sockaddr*>(&entry.mask);
  }

  std::array<Entry, 2 + kLocalAddresses> entries{};
  size_t count = 0;
};

}  // namespace

EXPORT int getifaddrs(ifaddrs** result) noexcept {
  static InterfaceList list;
  *result = list.entries.data();
  return 0;
}

EXPORT void freeifaddrs(ifaddrs*) noexcept {}

EXPORT char* if_indextoname(unsigned index, char name[IF_NAMESIZE]) noexcept {
  for (const Device& device : Devices()) {
    if (index == device.interface_index) return strcpy(name, device.interface);
  }
  return ORIGINAL(if_indextoname)(index, name);
}

EXPORT unsigned if_nametoindex(const char* name) noexcept {
  for (const Device& device : Devices()) {
    if (strcmp(name, device.interface) == 0) return device.interface_index;
  }
  return ORIGINAL(if_nametoindex)(name);
}

}  // namespace simulator
