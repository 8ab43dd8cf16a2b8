// Streams and memory ports for C simulation, which count what would hang a card or stray outside its buffers.
#pragma once

#include <ap_int.h>

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <deque>

#include "hls_scheduler.hpp"
#include "regions.h"

namespace mpfast {

struct Card {
    Regions memory;
    uint64_t stream_faults = 0, host_turns = 0;

    // The one whose kernel runs on this thread.
    static Card*& current() {
        static thread_local Card* card = nullptr;
        return card;
    }

    void fault(const char* what) {
        if (stream_faults++ == 0) std::fprintf(stderr, "HLS simulation: %s\n", what);
    }
};

// Ends the run: a loop that waits for a last beat would never end on made-up data.
struct Starved {};

// Under a `Scheduler` it is as deep as its FIFO. Otherwise it is unbounded, and its writer has run before its reader.
template <class T>
class Stream {
  public:
    size_t depth = 2;  // Vitis's default

    // A region ends when its streams go out of scope.
    ~Stream() {
        if (Scheduler::current()) Scheduler::current()->join();
        if (!empty()) Card::current()->fault("a stream was left with data");
    }

    bool empty() const { return values_.empty(); }
    bool full() const { return Scheduler::current() && values_.size() >= depth; }

    void write(const T& value) {
        if (Scheduler::current()) Scheduler::current()->wait([this] { return values_.size() < depth; });
        values_.push_back(value);
    }

    T read() {
        if (Scheduler::current()) Scheduler::current()->wait([this] { return !empty(); });
        if (empty()) {
            Card::current()->fault("an empty stream was read");
            throw Starved();
        }
        const T value = values_.front();
        values_.pop_front();
        return value;
    }

  private:
    std::deque<T> values_;
};

inline void start_process(std::function<void()> body) {
    Scheduler::current() ? Scheduler::current()->start(body) : body();
}

#define MPFAST_PROCESS(...) ::mpfast::start_process([&] { __VA_ARGS__; })
#define MPFAST_DEPTH(stream, words) stream.depth = words
#define MPFAST_IDLE_UNTIL(...) ::mpfast::Scheduler::current()->wait([&] { return __VA_ARGS__; })

inline void idle_until_host_has_run() {
    const uint64_t turns = Card::current()->host_turns;
    MPFAST_IDLE_UNTIL(Card::current()->host_turns != turns);
}

// As Vitis's `ap_axiu`.
template <int BITS, int DESTINATION_BITS>
struct AxiTransfer {
    ap_uint<BITS> data;
    ap_uint<BITS / 8> keep;
    ap_uint<1> last;
    ap_uint<DESTINATION_BITS> dest;
};

template <class Word>
struct Source {
    static_assert(sizeof(Word) * 8 == Word::width, "a word's bytes are its bits, lowest first");
    uint64_t address;

    Source operator+(uint64_t words) const { return {address + words * sizeof(Word)}; }

    Word operator[](uint64_t index) const {
        Word word = 0;
        const uint8_t* data = Card::current()->memory.find(address + index * sizeof(Word), sizeof(Word));
        if (data) std::memcpy(static_cast<void*>(&word), data, sizeof(Word));
        return word;
    }
};

template <class Word>
struct Sink {
    static_assert(sizeof(Word) * 8 == Word::width, "a word's bytes are its bits, lowest first");
    uint64_t address;

    Sink operator[](uint64_t index) const { return {address + index * sizeof(Word)}; }

    void operator=(const Word& word) const {
        uint8_t* data = Card::current()->memory.find(address, sizeof(Word));
        if (data) std::memcpy(data, &word, sizeof(Word));
    }
};

template <class Word>
using SharedSource = Source<Word>;
template <class Word>
using SharedSink = Sink<Word>;

}  // namespace mpfast
