// Zeroed whole pages. They stay mapped while an ArrayBuffer or a registration refers to them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace rdma {

class Mapping {
 public:
  explicit Mapping(size_t length);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  uint8_t* data() const { return data_; }

 private:
  uint8_t* data_;
  size_t length_;
};

}  // namespace rdma
