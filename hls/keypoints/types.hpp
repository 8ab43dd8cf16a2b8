// The key-point core's build parameters, number types and stream contract.
// docs/reference/arithmetic.md derives the widths.
#pragma once

#include "common/types.hpp"

namespace mpfast {

enum class Rule { paper, adaptive };

// A line buffer's word is read again a row after it is written. Rows shorter than this many clocks are padded with
// idle ones, so that the distance that the dependence pragmas declare holds at every width.
constexpr int MIN_PITCH = 8;

// One a frame, before its pixels. The width must be 1 to MAX_WIDTH and the height at least 1.
struct Config {
    uint16_t width, height, threshold, margin, max_valid;
    uint32_t capacity;
};

// At most `capacity` records {column, row} in raster order, then a trailer (`last`) with the true count and the flags.
// With ROW_MARKS, each row but the last is followed by a mark: it has flags, and is not `last`.
struct Output {
    uint32_t data;
    Flags flags;
    bool last;
};

template <int WIDTH>
struct Sample {
    ap_int<WIDTH> value;
    bool valid;

    static Sample of(int value, bool valid) { return {value, valid}; }
};

// A difference as the paper's rule sees it.
template <int WIDTH>
struct Level {
    PixelOf<WIDTH> value;

    static Level of(int value, bool valid) { return {PixelOf<WIDTH>(valid && value > 0 ? value : 0)}; }
};

template <Rule RULE_, int BITS_, int LANES_, bool ROW_MARKS_ = false>
struct Keypoints {
    static_assert(BITS_ == 8 || BITS_ == 16, "pixels have 8 or 16 bits");
    static_assert(LANES_ >= 1 && LANES_ <= 64 && (LANES_ & (LANES_ - 1)) == 0, "lanes are a power of two to 64");

    static constexpr Rule RULE = RULE_;
    static constexpr int BITS = BITS_;
    static constexpr int LANES = LANES_;
    static constexpr int MAX_BEATS = MAX_WIDTH / LANES;  // in a row
    static constexpr int PART_LANES = smaller(LANES, 8);
    static constexpr bool ROW_MARKS = ROW_MARKS_;

    // A group is the fewest whole beats that are also whole noise tiles.
    static constexpr int GROUP_BEATS = larger(TILE_COLUMNS / LANES, 1);
    static constexpr int GROUP_TILES = larger(LANES / TILE_COLUMNS, 1);
    static constexpr int MAX_GROUPS = MAX_BEATS / GROUP_BEATS;

    template <class Cell>
    using Beat = Lanes<Cell, LANES>;

    using Pixel = PixelOf<BITS>;
    using Difference = std::conditional_t<RULE == Rule::paper, Level<BITS>, Sample<BITS + 1>>;
    using RowSmoothed = Sample<BITS + 3>;
    using Smoothed = Sample<BITS + 5>;
    using Contrast = ap_int<smaller(BITS + 8, 17)>;
    using Candidate = ap_uint<smaller(BITS + 7, 16)>;  // the contrast of a summit if that is positive, else 0
    using Noise = ap_uint<4 + NOISE_FRACTION_BITS>;
    using Limit = uint16_t;

    // Each row starts on a new beat, and its spare lanes are ignored. `last` marks a frame's last beat.
    struct Input {
        Pixel pixel[LANES], background[LANES];
        bool last;
    };

    struct Feature {
        Contrast contrast;
        bool summit;
    };

    // `noise` is the group's so far. It is final in the group's last beat, on the last row of a band of tiles.
    struct Measured {
        Beat<Candidate> candidates;
        Noise noise[GROUP_TILES];
    };

    static int beats(int width) { return unsigned(width + LANES - 1) / LANES; }
};

// A place in a frame, moved in raster order. One flat loop with a cursor, unlike nested loops, never drains its
// pipeline between rows.
struct Cursor {
    uint32_t row;
    uint16_t beat, last_beat;

    explicit Cursor(int pitch) : row(0), beat(0), last_beat(pitch - 1) {}

    void advance() {
#pragma HLS inline
        const bool wraps = beat == last_beat;
        row = wraps ? row + 1 : row;
        beat = wraps ? 0 : beat + 1;
    }
};

// Each stage hands the configuration on before any of the frame's beats, so the two streams cannot block each other.
inline Config pass_on(Stream<Config>& in, Stream<Config>& out) {
#pragma HLS inline
    const Config config = in.read();
    out.write(config);
    return config;
}

}  // namespace mpfast
