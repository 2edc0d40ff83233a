// The seeded source of every choice that the simulator makes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <random>

namespace simulator {

class Chance {
 public:
  void Reseed(uint64_t seed) { engine_.seed(seed); }
  uint64_t Bits() { return engine_(); }
  uint64_t Below(uint64_t limit) { return engine_() % limit; }
  bool Happens(double probability) {
    return probability > 0 && (engine_() >> 11) * 0x1p-53 < probability;
  }

  // For what the specification leaves undefined.
  void Scramble(void* memory, size_t length) {
    uint64_t bits = engine_();
    for (size_t i = 0; i < length; ++i) {
      static_cast<uint8_t*>(memory)[i] = static_cast<uint8_t>(bits >> i % 57) | 1;
    }
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace simulator
