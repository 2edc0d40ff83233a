#include "links.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "host.h"

namespace simulator {
namespace {

// Binds or connects a new socket to a process's name. The name is abstract, so it leaves no file.
int SocketFor(pid_t process, int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un name{AF_UNIX, {}};
  snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "node-rdma-simulator/%u/%d",
           InitialSettings().fabric, process);
  const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (fd < 0 || attach(fd, reinterpret_cast<sockaddr*>(&name), sizeof name) == 0) return fd;
  const int error = errno;
  close(fd);
  errno = error;
  return -1;
}

}  // namespace

int Links::Open() {
  if (listener_ >= 0) return 0;
  if ((listener_ = SocketFor(host().pid, bind)) < 0) return errno;
  listen(listener_, SOMAXCONN);
  host().poller.Watch(listener_, [this] { AcceptAll(); });
  return 0;
}

void Links::AcceptAll() {
  for (int fd; (fd = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)) >= 0;) {
    ucred peer{};
    socklen_t length = sizeof peer;
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length);
    Add(peer.pid, fd);
  }
}

Links::Table::iterator Links::Add(pid_t process, int fd) {
  const auto entry = links_.emplace(process, Link{fd, {}, {}});
  host().poller.Watch(fd, [this, entry] {
    Write(entry->second);
    Read(entry);
  });
  return entry;
}

bool Links::Send(Packet& packet) {
  if (packet.to_process == 0) return false;
  auto entry = links_.lower_bound(packet.to_process);
  if (entry == links_.end() || entry->first != packet.to_process) {
    const int fd = SocketFor(packet.to_process, connect);
    if (fd < 0) return false;
    entry = Add(packet.to_process, fd);
  }
  Link& link = entry->second;
  packet.payload_length = packet.payload.size();
  const PacketHeader& header = packet;
  link.unsent.append(reinterpret_cast<const char*>(&header), sizeof header);
  link.unsent.append(reinterpret_cast<const char*>(packet.payload.data()), packet.payload.size());
  if (!link.waits_to_write) Write(link);
  return true;
}

void Links::Write(Link& link) {
  if (link.unsent.empty()) return;
  const ssize_t sent = send(link.fd, link.unsent.data(), link.unsent.size(), MSG_NOSIGNAL);
  if (sent >= 0 || errno != EAGAIN) link.unsent.erase(0, sent < 0 ? std::string::npos : sent);
  if (link.waits_to_write == link.unsent.empty()) {
    host().poller.WatchWritable(link.fd, link.waits_to_write = !link.unsent.empty());
  }
}

void Links::Read(Table::iterator entry) {
  Link& link = entry->second;
  char buffer[1 << 17];
  const ssize_t count = recv(link.fd, buffer, sizeof buffer, 0);
  if (count < 0 && errno == EAGAIN) return;
  if (count <= 0) {
    const pid_t process = entry->first;
    host().poller.Close(link.fd);
    links_.erase(entry);
    AcceptAll();  // Its last words may be on a link that is not accepted yet.
    if (links_.count(process) > 0) return;
    return host().scheduler.AfterAllSequences([process] { OnProcessEnded(process); });
  }
  link.unparsed.append(buffer, count);
  size_t used = 0;
  for (PacketHeader header; link.unparsed.size() - used >= sizeof header;) {
    memcpy(&header, &link.unparsed[used], sizeof header);
    if (link.unparsed.size() - used - sizeof header < header.payload_length) break;
    Packet packet(header.kind);
    static_cast<PacketHeader&>(packet) = header;
    const auto* payload = reinterpret_cast<uint8_t*>(link.unparsed.data()) + used + sizeof header;
    packet.payload.assign(payload, payload + header.payload_length);
    used += sizeof header + header.payload_length;
    Arrive(std::move(packet));
  }
  link.unparsed.erase(0, used);
}

void Links::Finish() {
  for (auto& [process, link] : links_) {
    pollfd writable{link.fd, POLLOUT, 0};
    while (!link.unsent.empty() && poll(&writable, 1, 1000) > 0) Write(link);
  }
}

}  // namespace simulator
