// What the two C++ benches read from their input and write to their output: see test_front_ends.py.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <vector>

#include "regions.h"

template <class T>
T take() {
  T value = 0;
  return std::fread(&value, sizeof value, 1, stdin) ? value : 0;
}

inline void give(const void* data, size_t bytes) { std::fwrite(data, 1, bytes, stdout); }

// A packet, or with no payload a tick.
struct Event {
  uint32_t socket = take<uint32_t>();
  std::vector<uint8_t> payload = std::vector<uint8_t>(take<uint32_t>());

  Event() { payload.resize(std::fread(payload.data(), 1, payload.size(), stdin)); }

  size_t beats() const { return (payload.size() + 63) / 64; }

  // Returns the beat's `tkeep`.
  uint64_t copy_beat(size_t beat, void* data) const {
    const size_t bytes = std::min<size_t>(payload.size() - 64 * beat, 64);
    std::memcpy(data, &payload[64 * beat], bytes);
    return UINT64_MAX >> (64 - bytes);
  }
};

struct Traffic {
  uint32_t modules = take<uint32_t>(), two_interfaces = take<uint32_t>(), frame_bits = take<uint32_t>();
  uint32_t stripe_bytes = take<uint32_t>(), events = take<uint32_t>();
  std::vector<uint8_t> ring = std::vector<uint8_t>(4 * size_t{stripe_bytes}, 0x55);

  static uint64_t address(uint64_t stripe) { return ((stripe + 1) << 32) - 4096; }

  void map(Regions& regions) {
    for (size_t n = 0; n < 4; ++n) regions.map(address(n), &ring[n * stripe_bytes], stripe_bytes);
  }
};
