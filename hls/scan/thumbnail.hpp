// Each cell sums the lower pixel of its eight diagonal pairs. The steps within sampled pairs give the roughness.
#pragma once

#include "keypoints/noise.hpp"
#include "scan/types.hpp"

namespace mpfast {

struct HalfCell {
    uint32_t sum;
    bool invalid;
};

template <class K>
void thumbnail(Stream<ScanConfig>& config_in, Stream<typename K::Input>& in, Stream<ThumbnailOutput>& out,
             Register frames) {
    Levels line[K::MAX_BEATS];
#pragma HLS aggregate variable=line compact=bit
    Lanes<HalfCell, BEAT_CELLS> upper_halves[K::MAX_BEATS];
#pragma HLS aggregate variable=upper_halves compact=bit

    for (Register frame = 0; frame < frames; ++frame) {
        const ScanConfig config = config_in.read();
        const int beats = K::beats(config.search.width), pitch = larger(beats, MIN_PITCH);
        const int steps = config.search.height * pitch, max_valid = smaller(config.search.max_valid, INVALID - 1);
        const int rows = config.search.height / CELL_SIDE, columns = config.search.width / CELL_SIDE;
        const int bias = config.use_background ? DIFFERENCE_BIAS : 0;
        uint64_t total = 0;
        uint32_t count = 0;
        Cursor at(pitch);

        for (int step = 0; step < steps; ++step, at.advance()) {
#pragma HLS pipeline II=1
#pragma HLS dependence variable=line type=inter direction=RAW dependent=true distance=MIN_PITCH
#pragma HLS dependence variable=upper_halves type=inter direction=RAW dependent=true distance=MIN_PITCH
            if (at.beat >= beats) continue;
            const typename K::Input beat = in.read();
            Levels below;
            for (int lane = 0; lane < SCAN_LANES; ++lane) {
                const bool whole = int(at.row / CELL_SIDE) < rows && at.beat * BEAT_CELLS + lane / CELL_SIDE < columns;
                const bool valid = whole && beat.pixel[lane] <= max_valid && beat.background[lane] != INVALID;
                below.lane[lane] = valid ? clip_level(beat.pixel[lane] - beat.background[lane] + bias) : INVALID;
            }
            if (at.row % 2 == 0) {
                line[at.beat] = below;
                continue;
            }

            const Levels above = line[at.beat];
            Lanes<HalfCell, BEAT_CELLS> halves = {};
            Tally tally = {0, 0};
            for (int lane = 0; lane < SCAN_LANES; ++lane) {
                const int lower = smaller(above.lane[lane], below.lane[lane ^ 1]);
                const int higher = larger(above.lane[lane], below.lane[lane ^ 1]);
                const int rise = higher == INVALID || at.row % TILE_ROWS != 1 ? 0 : higher - lower;
                halves.lane[lane / CELL_SIDE].sum += lower;
                halves.lane[lane / CELL_SIDE].invalid |= lower == INVALID;
                tally.total += logarithm(rise);
                tally.count += rise != 0;
            }
            total += tally.total;
            count += tally.count;
            if (at.row % CELL_SIDE == 1) {
                upper_halves[at.beat] = halves;
                continue;
            }

            const auto uppers = upper_halves[at.beat];
            ThumbnailWord cells = 0;
            for (int cell = 0; cell < BEAT_CELLS; ++cell) {
                const HalfCell upper = uppers.lane[cell], lower = halves.lane[cell];
                const int sum = clip_level((upper.sum + lower.sum) >> config.thumbnail_shift % (MAX_THUMBNAIL_SHIFT + 1));
                cells.range(16 * cell + 15, 16 * cell) = upper.invalid || lower.invalid ? INVALID : sum;
            }
            out.write({cells, false});
        }
        out.write({ThumbnailWord(count) << 64 | ThumbnailWord(total), true});
    }
}

}  // namespace mpfast
