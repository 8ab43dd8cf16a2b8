// Cuts each record's patch from a window of 16 rows, which it moves down by a row at each of the core's row marks.
// Records and trailers pass through, each record before its patch.
#pragma once

#include "scan/types.hpp"

namespace mpfast {

// Each half of a beat has a memory, so any 16 neighbours are read at once.
constexpr int WINDOW_ROWS = PATCH_ROWS + 1, HALVES = SCAN_LANES / PATCH_COLUMNS;
using HalfBeat = Lanes<uint16_t, PATCH_COLUMNS>;

template <class K>
void gather(Stream<Config>& config_in, Stream<Levels>& levels, Stream<Output>& in, Stream<Output>& out,
            Stream<PatchRow>& patches, Register frames) {
    HalfBeat window[HALVES][WINDOW_ROWS][K::MAX_BEATS];
#pragma HLS array_partition variable=window type=complete dim=1
#pragma HLS aggregate variable=window compact=bit

    for (Register frame = 0; frame < frames; ++frame) {
        const Config config = config_in.read();
        const int beats = K::beats(config.width);
        int loaded = 0, wanted = PATCH_RADIUS + 1;  // rows

        for (bool last = false; !last;) {
            for (; loaded < smaller(wanted, config.height); ++loaded) {
                for (int beat = 0; beat < beats; ++beat) {
#pragma HLS pipeline II=1
                    const Levels word = levels.read();
                    for (int half = 0; half < HALVES; ++half) {
                        HalfBeat part;
                        for (int n = 0; n < PATCH_COLUMNS; ++n) part.lane[n] = word.lane[half * PATCH_COLUMNS + n];
                        window[half][loaded % WINDOW_ROWS][beat] = part;
                    }
                }
            }

            const Output record = in.read();
            last = record.last;
            const bool is_mark = !last && record.flags != 0;
            wanted += is_mark;
            if (!is_mark) out.write(record);
            if (is_mark || last) continue;

            const int top = int(record.data & 0xFFFF) - PATCH_RADIUS, left = int(record.data >> 16) - PATCH_RADIUS;
            for (int row = top; row < top + PATCH_ROWS; ++row) {
#pragma HLS pipeline II=1
                uint16_t around[SCAN_LANES];  // column n lies at n % SCAN_LANES
#pragma HLS array_partition variable=around type=complete
                for (int half = 0; half < HALVES; ++half) {
                    const unsigned beat = unsigned(left + (half == 0 ? PATCH_COLUMNS : 0)) / SCAN_LANES % K::MAX_BEATS;
                    const HalfBeat part = window[half][unsigned(row) % WINDOW_ROWS][beat];
                    for (int n = 0; n < PATCH_COLUMNS; ++n) around[half * PATCH_COLUMNS + n] = part.lane[n];
                }
                PatchRow cut = 0;
                for (int n = 0; n < PATCH_COLUMNS; ++n) {
                    const unsigned column = left + n;
                    const bool in_frame = unsigned(row) < config.height && column < config.width;
                    cut.range(16 * n + 15, 16 * n) = in_frame ? around[column % SCAN_LANES] : INVALID;
                }
                patches.write(cut);
            }
        }
    }
}

}  // namespace mpfast
