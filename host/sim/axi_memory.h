// The memory behind one AXI4 master of a Verilated kernel. It answers LATENCY clocks late, moves a word a clock, and
// counts a broken rule of the bus as a stray access.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <deque>

#include "regions.h"

struct AddressChannel {
  uint8_t &valid, &ready;
  uint64_t& address;
  uint8_t &length, &size, &burst;
};

struct AxiWires {
  AddressChannel ar, aw;
  uint8_t &rvalid, &rready, &rlast, &rresp;
  uint8_t &wvalid, &wready, &wlast;
  uint8_t &bvalid, &bready, &bresp;
  void *rdata, *wdata, *wstrb;  // little-endian
  size_t word_bytes;
};

class AxiMemory {
 public:
  static constexpr uint64_t LATENCY = 100;
  static constexpr size_t OUTSTANDING = 16;  // bursts each way

  AxiMemory(const AxiWires& wires, Regions& regions) : wires_(wires), regions_(regions) { drive(0); }

  // As a channel of HBM at 300 MHz: reads and writes share a peak of 14.4 GB/s, and all stops for a fifth of each
  // refresh interval, which leaves 11.5 GB/s. Channels stop in turn, which is worst for ports that move in step.
  void limit_rate(int number) { limited_ = true, phase_ = number * INTERVAL / 4; }

  // Just before a rising edge: carries out the handshakes.
  void sample(uint64_t now) {
    require(!wires_.rvalid || wires_.rready, "a read was asked for without room for it");
    if (limited_) credit_ -= wires_.word_bytes * (wires_.rvalid + (wires_.wvalid && wires_.wready));
    if (wires_.rvalid && wires_.rready) step(reads_);
    if (wires_.bvalid && wires_.bready) answers_.pop_front();
    if (wires_.wvalid && wires_.wready) store(now);
    request(wires_.ar, waiting_read_, reads_, now);
    request(wires_.aw, waiting_write_, writes_, now);
  }

  // Just after it.
  void drive(uint64_t now) {
    wires_.ar.ready = reads_.size() < OUTSTANDING;
    wires_.aw.ready = writes_.size() + answers_.size() < OUTSTANDING;
    wires_.wready = !writes_.empty();
    wires_.bvalid = !answers_.empty() && answers_.front().due <= now;
    wires_.bresp = wires_.bvalid && answers_.front().failed ? DECODE_ERROR : 0;
    wires_.rvalid = !reads_.empty() && reads_.front().due <= now;
    if (limited_) ration(now);
    if (!wires_.rvalid) return;
    const Burst& burst = reads_.front();
    wires_.rlast = burst.words == 1;
    const uint8_t* word = regions_.find(burst.address, wires_.word_bytes);
    wires_.rresp = word ? 0 : DECODE_ERROR;
    if (word) std::memcpy(wires_.rdata, word, wires_.word_bytes);
  }

  void expect_rest() { require(reads_.empty() && writes_.empty() && answers_.empty(), "done with a burst under way"); }

 private:
  static constexpr uint8_t INCREMENTING = 1, DECODE_ERROR = 3;
  static constexpr uint64_t PAGE = 4096, PEAK_BYTES = 48, INTERVAL = 1170;

  struct Burst {
    uint64_t address;  // of the next word
    unsigned words;
    uint64_t due;
    bool failed = false;
  };
  struct Offer {
    bool waiting = false;
    uint64_t address = 0;
    uint8_t length = 0;
  };

  void ration(uint64_t now) {
    const bool stopped = (now + phase_) % INTERVAL < INTERVAL / 5;
    credit_ = stopped ? 0 : std::min(credit_, wires_.word_bytes) + PEAK_BYTES;
    wires_.rvalid &= credit_ >= wires_.word_bytes;
    wires_.wready &= credit_ >= wires_.word_bytes * (1 + wires_.rvalid);
  }

  void request(const AddressChannel& channel, Offer& offer, std::deque<Burst>& bursts, uint64_t now) {
    const bool held = channel.valid && channel.address == offer.address && channel.length == offer.length;
    require(!offer.waiting || held, "a request changed before it was taken");
    offer = {channel.valid && !channel.ready, channel.address, channel.length};
    if (!channel.valid || !channel.ready) return;
    const unsigned words = channel.length + 1;
    const uint64_t bytes = words * wires_.word_bytes;
    require(channel.burst == INCREMENTING && 1u << channel.size == wires_.word_bytes, "a burst is not of whole words");
    require(channel.address % wires_.word_bytes == 0, "a burst is not aligned");
    require(channel.address % PAGE + bytes <= PAGE, "a burst crosses 4 KB");
    bursts.push_back({channel.address, words, now + LATENCY});
  }

  void store(uint64_t now) {
    Burst& burst = writes_.front();
    uint8_t* word = regions_.find(burst.address, wires_.word_bytes);
    burst.failed |= !word;
    const auto *data = static_cast<const uint8_t*>(wires_.wdata), *strobes = static_cast<const uint8_t*>(wires_.wstrb);
    for (size_t n = 0; word && n < wires_.word_bytes; ++n)
      if (strobes[n / 8] >> n % 8 & 1) word[n] = data[n];
    require(wires_.wlast == (burst.words == 1), "WLAST is not on a burst's last word");
    if (burst.words == 1) answers_.push_back({0, 0, now + LATENCY, burst.failed});
    step(writes_);
  }

  void step(std::deque<Burst>& bursts) {
    Burst& burst = bursts.front();
    burst.address += wires_.word_bytes;
    if (--burst.words == 0) bursts.pop_front();
  }

  void require(bool kept, const char* fault) {
    if (!kept && regions_.stray_accesses++ == 0) std::fprintf(stderr, "AXI: %s\n", fault);
  }

  AxiWires wires_;
  Regions& regions_;
  std::deque<Burst> reads_, writes_, answers_;
  Offer waiting_read_, waiting_write_;
  bool limited_ = false;
  size_t phase_ = 0, credit_ = 0;
};
