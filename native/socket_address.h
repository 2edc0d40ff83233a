// Numeric IP addresses, IPv6 zones included, to and from sockaddr. No name is ever looked up.
#pragma once

#include <napi.h>
#include <sys/socket.h>

namespace rdma {

struct SocketAddress {
  // From { address, port }. Anything but an object gives no address.
  explicit SocketAddress(const Napi::Value& value);

  sockaddr* get() {
    return storage.ss_family == AF_UNSPEC ? nullptr : reinterpret_cast<sockaddr*>(&storage);
  }

  sockaddr_storage storage{};
};

// Gives { address, port }, or undefined.
Napi::Value SocketAddressToJs(Napi::Env env, const sockaddr* address);

}  // namespace rdma
