// Turns marked lanes into records. `sift` drops the empty beats, so that the later stages, which take a clock a record,
// hold the pixels up only where key points are dense.
#pragma once

#include "keypoints/types.hpp"

namespace mpfast {

enum class Ends : uint8_t { nothing, row, frame };

template <int LANES>
struct Marked {
    ap_uint<LANES> marks;
    uint16_t row, column;
    Ends ends;
};

template <class K>
void sift(Stream<Config>& config_in, Stream<Lanes<bool, K::LANES>>& in, Stream<Config>& config_out,
          Stream<Marked<K::LANES>>& out, Register frames) {
    for (Register frame = 0; frame < frames; ++frame) {
        const Config config = pass_on(config_in, config_out);
        const int beats = K::beats(config.width), steps = config.height * beats;
        Cursor at(beats);

        for (int step = 0; step < steps; ++step, at.advance()) {
#pragma HLS pipeline II=1
            const auto beat = in.read();
            uint64_t marks = 0;
            for (int lane = 0; lane < K::LANES; ++lane) marks |= uint64_t{beat.lane[lane]} << lane;
            const bool marks_row = K::ROW_MARKS && at.beat == at.last_beat;
            const Ends ends = step == steps - 1 ? Ends::frame : marks_row ? Ends::row : Ends::nothing;
            if (marks != 0 || ends != Ends::nothing) {
                out.write({marks, uint16_t(at.row), uint16_t(at.beat * K::LANES), ends});
            }
        }
    }
}

// Passes on the parts that are not empty, lowest first, and then any end by itself. A clock either reads or writes, and
// there are at most eight parts, so that one iteration hands the next only a few bits and no FIFO's delay.
template <int LANES, int PART>
void split(Stream<Marked<LANES>>& in, Stream<Marked<PART>>& out, Register frames) {
    constexpr int PARTS = LANES / PART;
    static_assert(PARTS <= 8, "more parts would lengthen the loop-carried path");
    const auto part_of = [](const Marked<LANES>& whole, int part) {
        return whole.marks.to_uint64() >> part * PART & ((1u << PART) - 1);
    };

    for (Register frame = 0; frame < frames; ++frame) {
        Marked<LANES> whole = {0, 0, 0, Ends::nothing};
        uint16_t pending = 0;  // the end is bit PARTS

        for (bool last = false; !last;) {
#pragma HLS pipeline II=1
            if (pending == 0) {
                whole = in.read();
                pending = (whole.ends != Ends::nothing) << PARTS;
                for (int part = 0; part < PARTS; ++part) pending |= (part_of(whole, part) != 0) << part;
            } else {
                const bool is_end = pending == 1 << PARTS;
                const int part = __builtin_ctz(pending) % PARTS;
                const Ends ends = is_end ? whole.ends : Ends::nothing;
                out.write({is_end ? 0 : part_of(whole, part), whole.row, uint16_t(whole.column | part * PART), ends});
                last = ends == Ends::frame;
                pending &= pending - 1;
            }
        }
    }
}

inline void list(Stream<Config>& config_in, Stream<Marked<1>>& in, Stream<Flags>& framing, Stream<Output>& out,
                 Register frames) {
    for (Register frame = 0; frame < frames; ++frame) {
        const uint32_t capacity = config_in.read().capacity;
        uint32_t found = 0;

        for (bool last = false; !last;) {
#pragma HLS pipeline II=1
            const Marked<1> point = in.read();
            const bool is_record = point.ends == Ends::nothing, is_mark = point.ends == Ends::row;
            if (is_mark || (is_record && found < capacity)) {
                out.write({uint32_t{point.column} << 16 | point.row, Flags(is_mark ? FLAG_WRITTEN : 0), false});
            }
            found += is_record;
            last = point.ends == Ends::frame;
        }
        out.write({found, Flags(FLAG_WRITTEN | (found > capacity ? FLAG_OVERFLOW : 0) | framing.read()), true});
    }
}

}  // namespace mpfast
