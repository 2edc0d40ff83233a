#include "addresses.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cstdio>

#include "settings.h"

namespace simulator {
namespace {

constexpr uint8_t kV4Prefix[12] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

Ip FromV4(const void* four_bytes) {
  Ip ip;
  memcpy(ip.bytes.data(), kV4Prefix, 12);
  memcpy(&ip.bytes[12], four_bytes, 4);
  return ip;
}

Device MakeDevice(uint8_t index, Transport transport, const char* name, const char* interface) {
  Device device{};
  const bool iwarp = transport == Transport::kIwarp;
  device.node_type = iwarp ? IBV_NODE_RNIC : IBV_NODE_CA;
  device.transport_type = iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
  snprintf(device.name, sizeof device.name, "%s", name);
  snprintf(device.dev_name, sizeof device.dev_name, "uverbs%d", index);
  device.profile = ChooseProfile(InitialSettings().profiles, transport);
  device.interface = interface;
  device.interface_index = 1001 + index;
  device.index = index;
  return device;
}

}  // namespace

Ip Ip::Parse(const char* text) {
  Ip ip;
  inet_pton(AF_INET6, text, ip.bytes.data());
  return ip;
}

Ip Ip::Of(const sockaddr* address) {
  const auto* raw = reinterpret_cast<const char*>(address);
  if (address->sa_family == AF_INET) return FromV4(raw + offsetof(sockaddr_in, sin_addr));
  Ip ip;
  memcpy(ip.bytes.data(), raw + offsetof(sockaddr_in6, sin6_addr), 16);
  return ip;
}

Ip Ip::Of(const ibv_gid& gid) {
  Ip ip;
  memcpy(ip.bytes.data(), gid.raw, 16);
  return ip;
}

bool Ip::IsV4() const { return memcmp(bytes.data(), kV4Prefix, 12) == 0; }

bool Ip::IsWildcard() const {
  return std::all_of(bytes.begin() + (IsV4() ? 12 : 0), bytes.end(), [](int b) { return b == 0; });
}

bool Ip::IsLoopback() const {
  return IsV4() ? bytes[12] == 127 : memcmp(bytes.data(), &in6addr_loopback, 16) == 0;
}

bool Ip::IsMulticast() const { return IsV4() ? bytes[12] >> 4 == 0xe : bytes[0] == 0xff; }

ibv_gid Ip::Gid() const {
  ibv_gid gid;
  memcpy(gid.raw, bytes.data(), 16);
  return gid;
}

sockaddr_storage Ip::WithPort(uint16_t port) const {
  sockaddr_storage storage{};
  if (IsV4()) {
    sockaddr_in v4{AF_INET, htons(port), {}, {}};
    memcpy(&v4.sin_addr, &bytes[12], 4);
    memcpy(&storage, &v4, sizeof v4);
  } else {
    sockaddr_in6 v6{AF_INET6, htons(port), 0, {}, 0};
    memcpy(&v6.sin6_addr, bytes.data(), 16);
    const int local = IndexOfLocal(*this);
    if (IsLinkLocal() && local >= 0) {
      v6.sin6_scope_id = LocalAddresses()[local].device->interface_index;
    }
    memcpy(&storage, &v6, sizeof v6);
  }
  return storage;
}

uint16_t PortOf(const sockaddr* address) {
  uint16_t port;
  memcpy(&port, address->sa_data, sizeof port);
  return ntohs(port);
}

std::array<Device, 2>& Devices() {
  static std::array<Device, 2> devices = {
      MakeDevice(0, Transport::kRoce, "sim_roce0", "roce0"),
      MakeDevice(1, Transport::kIwarp, "sim_iwarp0", "iwarp0"),
  };
  return devices;
}

const std::array<LocalAddress, kLocalAddresses>& LocalAddresses() {
  auto& [roce, iwarp] = Devices();
  static const std::array<LocalAddress, kLocalAddresses> addresses = {{
      {Ip::Parse("::ffff:192.0.2.1"), &roce},
      {Ip::Parse("::ffff:198.51.100.1"), &iwarp},
      {Ip::Parse("2001:db8:1::1"), &roce},
      {Ip::Parse("2001:db8:2::1"), &iwarp},
      {Ip::Parse("fe80::1"), &roce},
      {Ip::Parse("fe80::2"), &iwarp},
  }};
  return addresses;
}

int IndexOfLocal(const Ip& ip) {
  for (int i = 0; i < kLocalAddresses; ++i) {
    if (LocalAddresses()[i].ip == ip) return i;
  }
  return -1;
}

bool IsOnASubnet(const Ip& ip) {
  return std::any_of(LocalAddresses().begin(), LocalAddresses().end(), [&](const auto& local) {
    return memcmp(local.ip.bytes.data(), ip.bytes.data(), local.ip.IsV4() ? 15 : 8) == 0;
  });
}

Ip LoopbackFor(int local_index) {
  const uint32_t fabric = InitialSettings().fabric;
  const uint8_t bytes[] = {127, static_cast<uint8_t>(128 | fabric >> 8),
                           static_cast<uint8_t>(fabric), static_cast<uint8_t>(1 + local_index)};
  return FromV4(bytes);
}

}  // namespace simulator
