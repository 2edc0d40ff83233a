#include "socket_address.h"

#include <netdb.h>

#include <cstdlib>
#include <cstring>
#include <string>

#include "addon.h"

namespace rdma {

SocketAddress::SocketAddress(const Napi::Value& value) {
  if (!value.IsObject()) return;
  Napi::Object object = value.As<Napi::Object>();
  const std::string host = object.Get("address").As<Napi::String>();
  const std::string port = std::to_string(Uint32(object.Get("port")));
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), port.c_str(), &hints, &found) != 0) {
    throw SystemError{"getaddrinfo", EINVAL};
  }
  std::memcpy(&storage, found->ai_addr, found->ai_addrlen);
  freeaddrinfo(found);
}

Napi::Value SocketAddressToJs(Napi::Env env, const sockaddr* address) {
  char host[NI_MAXHOST], port[NI_MAXSERV];
  if (getnameinfo(address, sizeof(sockaddr_storage), host, sizeof host, port, sizeof port,
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return env.Undefined();
  }
  Napi::Object result = Napi::Object::New(env);
  result["address"] = host;
  result["port"] = std::atoi(port);
  return result;
}

}  // namespace rdma
