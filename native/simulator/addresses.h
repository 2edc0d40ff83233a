// The simulated devices and their addresses, which are those of the lab.
#pragma once

#include <infiniband/verbs.h>
#include <netinet/in.h>

#include <array>
#include <cstring>

#include "profiles.h"

namespace simulator {

// An IP address in the form of a GID, where IPv4 is ::ffff:a.b.c.d.
struct Ip {
  std::array<uint8_t, 16> bytes{};

  static Ip Parse(const char* text);
  static Ip Of(const sockaddr* address);
  static Ip Of(const ibv_gid& gid);

  bool operator==(const Ip& other) const { return bytes == other.bytes; }
  bool IsV4() const;
  bool IsWildcard() const;
  bool IsLoopback() const;
  bool IsMulticast() const;
  bool IsLinkLocal() const { return bytes[0] == 0xfe && bytes[1] == 0x80; }
  ibv_gid Gid() const;
  sockaddr_storage WithPort(uint16_t port) const;
};

uint16_t PortOf(const sockaddr* address);

struct Device : ibv_device {
  const Profile* profile;
  const char* interface;
  unsigned interface_index;
  // 0 or 1: its place among the devices.
  uint8_t index;

  bool IsIwarp() const { return profile->transport == Transport::kIwarp; }
  bool Has(Habit habit) const { return profile->Has(habit); }
  bool Has(Feature feature) const { return profile->Has(feature); }
};

constexpr ibv_mtu kActiveMtu = IBV_MTU_1024;
constexpr uint32_t kMtuBytes = 1024;

std::array<Device, 2>& Devices();

struct LocalAddress {
  Ip ip;
  Device* device;
};

constexpr int kV4Addresses = 2;
constexpr int kLocalAddresses = 6;

// Those of IPv4 come first.
const std::array<LocalAddress, kLocalAddresses>& LocalAddresses();

// Its place in LocalAddresses(), or -1.
int IndexOfLocal(const Ip& ip);

bool IsOnASubnet(const Ip& ip);

// The loopback address that stands for a local address in TCP and UDP. It differs between fabrics.
Ip LoopbackFor(int local_index);

}  // namespace simulator
