// UDP payloads on their way to a simulated network kernel, in the beats of AMD's network layer.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <deque>
#include <vector>

class PacketQueue {
 public:
  static constexpr size_t BEAT_BYTES = 64;

  struct Packet {
    std::vector<uint8_t> payload;
    uint32_t socket;
  };
  struct Beat {
    uint64_t keep;
    uint16_t socket;
    bool last;
  };

  void push(const uint8_t* payload, uint32_t bytes, uint32_t socket) {
    packets_.push_back({{payload, payload + bytes}, socket});
  }
  size_t size() const { return packets_.size(); }
  bool between_packets() const { return sent_ == 0; }
  const Packet& front() const { return packets_.front(); }

  // Copies the next beat's bytes to `data`.
  Beat pop(void* data) {
    const Packet& packet = front();
    const size_t bytes = std::min(packet.payload.size() - sent_, +BEAT_BYTES);
    std::copy_n(packet.payload.begin() + sent_, bytes, static_cast<uint8_t*>(data));
    sent_ += bytes;
    const uint64_t keep = bytes == BEAT_BYTES ? UINT64_MAX : (uint64_t{1} << bytes) - 1;
    const Beat beat = {keep, uint16_t(packet.socket), sent_ == packet.payload.size()};
    if (beat.last) packets_.pop_front(), sent_ = 0;
    return beat;
  }

 private:
  std::deque<Packet> packets_;
  size_t sent_ = 0;
};
