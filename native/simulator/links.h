// Carries packets to the other processes of the fabric, over Unix sockets.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>

#include "packet.h"

namespace simulator {

class Links {
 public:
  // Returns an errno.
  int Open();

  // False if that process has ended.
  bool Send(Packet& packet);

  // At exit, as the kernel would go on sending what TCP has accepted.
  void Finish();

 private:
  struct Link {
    int fd;
    std::string unsent, unparsed;
    bool waits_to_write = false;
  };
  // Two processes that dial each other at once have two links. Each sends on its first.
  using Table = std::multimap<pid_t, Link>;

  Table::iterator Add(pid_t process, int fd);
  void AcceptAll();
  void Write(Link& link);
  void Read(Table::iterator entry);

  int listener_ = -1;
  Table links_;
};

}  // namespace simulator
