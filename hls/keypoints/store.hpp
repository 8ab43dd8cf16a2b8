// Writes the records in bursts, and then each frame's status. A burst's length must be known before it starts, so
// `batch` queues its words first and announces it afterwards.
#pragma once

#include <cassert>

#include "keypoints/load.hpp"

namespace mpfast {

// The one FIFO depth that matters: with room for less than a burst, `batch` could never announce one. Twice that
// covers the words still in its pipeline, and lets it fill a burst while the last is written.
constexpr int BATCHED_WORDS = 2 * WRITE_BURST;

struct Burst {
    uint16_t words;
    bool last;  // of the frame, whose status follows
    uint32_t count;
    Flags flags;
};

inline void batch(Stream<Output>& in, Stream<ResultWord>& words, Stream<Burst>& bursts, Register frames) {
    for (Register frame = 0; frame < frames; ++frame) {
        uint32_t previous = 0;
        uint16_t records = 0;  // since the last burst

        for (bool last = false; !last;) {
#pragma HLS pipeline II=1
            const Output beat = in.read();
            last = beat.last;
            const bool is_full = records == 2 * WRITE_BURST - 1;
            if (records % 2 != 0) words.write(result_word(previous, last ? 0 : beat.data));
            if (last || is_full) bursts.write({uint16_t((records + 1) / 2), last, beat.data, beat.flags});
            previous = beat.data;
            records = (records + 1) % (2 * WRITE_BURST);
        }
    }
}

inline void store(Stream<ResultWord>& words, Stream<Burst>& bursts, Sink<ResultWord> records, Sink<ResultWord> status,
                  Arguments arguments) {
    uint64_t first = 0;
    for (Register frame = 0; frame < arguments.frames; ++frame, first += arguments.capacity / 2) {
        uint64_t next = first;
        Burst burst;
        do {
            burst = bursts.read();
            assert(burst.words <= BATCHED_WORDS / 2);
            for (int index = 0; index < burst.words; ++index) {
#pragma HLS pipeline II=1
                records[next + index] = words.read();
            }
            next += burst.words;
        } while (!burst.last);
        status[frame] = result_word(burst.count, burst.flags);
    }
}

}  // namespace mpfast
