// iWARP shares its ports with TCP. Here that is TCP on the loopback addresses that stand for the
// simulated ones.
#include <sys/socket.h>

#include <fstream>

#include "connection_manager.h"

namespace simulator {
namespace {

// The frames of iWARP's handshake, from RFC 5044: a key, flags, a revision, and private data.
constexpr char kRequestKey[] = "MPA ID Req Frame";
constexpr char kReplyKey[] = "MPA ID Rep Frame";
constexpr size_t kKeyBytes = 16, kFrameHeaderBytes = 20;

// A new socket bound to that address, or -1.
int TcpSocketAt(const Ip& ip, uint16_t port) {
  const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (fd < 0) return -1;
  // On for the bind, so that closed connections are no obstacle, and then off, to keep others out.
  const int on = 1, off = 0;
  setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  const sockaddr_storage address = ip.WithPort(port);
  if (bind(fd, reinterpret_cast<const sockaddr*>(&address), sizeof(sockaddr_in)) == 0) {
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &off, sizeof off);
    return fd;
  }
  const int error = errno;
  close(fd);
  return MinusOneWith(error);
}

// Only a server on exactly that address counts. One on every address may be no part of the test.
bool HasTcpServer(const Ip& loopback, uint16_t port) {
  uint32_t word;
  memcpy(&word, &loopback.bytes[12], sizeof word);
  char listener[40];
  snprintf(listener, sizeof listener, " %08X:%04X 00000000:0000 0A ", word, port);
  // By this name the table is the kernel's own, without the simulated rows.
  std::ifstream table("/proc/self/net/tcp");
  for (std::string row; std::getline(table, row);) {
    if (row.find(listener) != std::string::npos) return true;
  }
  return false;
}

// Whatever the server does is a refusal, since it is no iWARP device.
void ReadTcpReply(CmId& id, int fd) {
  uint8_t frame[kFrameHeaderBytes + UINT8_MAX];
  const ssize_t count = recv(fd, frame, sizeof frame, MSG_DONTWAIT);
  if (count < 0 && errno == EAGAIN) return;
  Packet refusal(PacketKind::kReject);
  if (count >= ssize_t{kFrameHeaderBytes} && memcmp(frame, kReplyKey, kKeyBytes) == 0) {
    refusal.payload.assign(frame + kFrameHeaderBytes, frame + count);
  }
  OnCmPacket(id, refusal);
}

}  // namespace

int HoldTcpPort(CmId& id, int address_index, uint16_t port) {
  const int fd = TcpSocketAt(LoopbackFor(address_index), port);
  if (fd < 0) return errno;
  host().poller.Keep(fd);
  id.tcp_sockets.push_back(fd);
  return 0;
}

bool DialPlainTcpServer(CmId& id, const Packet& request) {
  const Ip loopback = LoopbackFor(IndexOfLocal(request.destination));
  // A free port is the usual case, and binding shows it faster than the table does.
  if (const int probe = TcpSocketAt(loopback, request.destination_port); probe >= 0) {
    close(probe);
    return false;
  }
  if (!HasTcpServer(loopback, request.destination_port)) return false;
  const int fd = TcpSocketAt(loopback, 0);
  if (fd < 0) return false;
  const sockaddr_storage server = loopback.WithPort(request.destination_port);
  if (connect(fd, reinterpret_cast<const sockaddr*>(&server), sizeof(sockaddr_in)) != 0) {
    close(fd);
    return false;
  }
  std::string frame(kRequestKey, kKeyBytes);
  frame += {0, 1, 0, static_cast<char>(request.payload.size())};
  frame.append(request.payload.begin(), request.payload.end());
  send(fd, frame.data(), frame.size(), MSG_NOSIGNAL);
  host().poller.Watch(fd, [&id, fd] { ReadTcpReply(id, fd); });
  id.tcp_sockets.push_back(fd);
  return true;
}

void CloseTcpSockets(CmId& id) {
  for (int fd : std::exchange(id.tcp_sockets, {})) host().poller.Close(fd);
}

}  // namespace simulator
