// The line buffers and lane edges of every stage that looks at a pixel's neighbours. `Stage` gives:
//   In, Out        the cell types
//   DOWN, ACROSS   how far it looks, in rows and in columns
//   outside()      the cell that lies beyond the frame
//   apply(window, lane, place, config)
// A frame's last rows are flushed without waiting for the next frame.
#pragma once

#include "keypoints/types.hpp"

namespace mpfast {

struct Place {
    int row, column;
};

// A beat with all the cells around it.
template <class Stage, int LANES>
struct Window {
    typename Stage::In cell[2 * Stage::DOWN + 1][LANES + 2 * Stage::ACROSS];

    const typename Stage::In& at(int lane, int down, int right) const {
#pragma HLS inline
        return cell[Stage::DOWN + down][Stage::ACROSS + lane + right];
    }
};

template <class K, class Stage>
void stencil(Stream<Config>& config_in, Stream<Lanes<typename Stage::In, K::LANES>>& in, Stream<Config>& config_out,
             Stream<Lanes<typename Stage::Out, K::LANES>>& out, Register frames) {
    using Beat = Lanes<typename Stage::In, K::LANES>;
    constexpr int LANES = K::LANES, ACROSS = Stage::ACROSS, LINES = 2 * Stage::DOWN;
    constexpr int AHEAD = divide_up(ACROSS, LANES);     // beats to the right that the window reaches into
    constexpr int HELD = ACROSS + (1 + AHEAD) * LANES;  // columns from the window's first to the newest

    Beat lines[larger(LINES, 1)][K::MAX_BEATS];  // lines[n] lies n + 1 rows above the row that is entering
#pragma HLS array_partition variable=lines type=complete dim=1
#pragma HLS aggregate variable=lines compact=bit
    typename Stage::In held[LINES + 1][HELD];
#pragma HLS array_partition variable=held type=complete dim=0

    Beat outside;
    for (int lane = 0; lane < LANES; ++lane) {
#pragma HLS unroll
        outside.lane[lane] = Stage::outside();
    }
    for (int row = 0; row <= LINES; ++row) {
#pragma HLS unroll
        for (int column = 0; column < HELD; ++column) {
#pragma HLS unroll
            held[row][column] = Stage::outside();
        }
    }

    for (Register frame = 0; frame < frames; ++frame) {
        const Config config = pass_on(config_in, config_out);
        const int beats = K::beats(config.width), pitch = larger(beats, MIN_PITCH);
        const int lag = Stage::DOWN * pitch + AHEAD, steps = config.height * pitch + lag;
        Cursor entering(pitch), centre(pitch);

        for (int step = 0; step < steps; ++step) {
#pragma HLS pipeline II=1
#pragma HLS dependence variable=lines type=inter direction=RAW dependent=true distance=MIN_PITCH
            const bool in_row = entering.beat < beats;
            Beat beat = outside;
#pragma HLS array_partition variable=beat.lane type=complete
            if (in_row && entering.row < config.height) beat = in.read();

            for (int up = 0; up <= LINES; ++up) {
                auto& row = held[LINES - up];
                for (int column = 0; column < HELD - LANES; ++column) row[column] = row[column + LANES];
                for (int lane = 0; lane < LANES; ++lane) row[HELD - LANES + lane] = beat.lane[lane];
                if (up < LINES && in_row) {
                    Beat above = outside;
                    if (entering.row > unsigned(up)) above = lines[up][entering.beat];
                    lines[up][entering.beat] = beat;
                    beat = above;
                }
            }
            entering.advance();
            if (step < lag) continue;

            if (centre.beat < beats) {
                Window<Stage, LANES> window;
#pragma HLS array_partition variable=window.cell type=complete dim=0
                for (int column = 0; column < LANES + 2 * ACROSS; ++column) {
                    const int its_beat = centre.beat + (column - ACROSS + AHEAD * LANES) / LANES - AHEAD;
                    const bool is_edge = column < ACROSS || column >= ACROSS + LANES;
                    const bool wraps = is_edge && (its_beat < 0 || its_beat >= beats);  // into another row
                    for (int row = 0; row <= LINES; ++row) {
                        window.cell[row][column] = wraps ? Stage::outside() : held[row][column];
                    }
                }
                Lanes<typename Stage::Out, LANES> results;
#pragma HLS array_partition variable=results.lane type=complete
                for (int lane = 0; lane < LANES; ++lane) {
                    const Place place = {int(centre.row), centre.beat * LANES + lane};
                    results.lane[lane] = Stage::apply(window, lane, place, config);
                }
                out.write(results);
            }
            centre.advance();
        }
    }
}

}  // namespace mpfast
