// The scan core's stream contract, which is the RTL's.
#pragma once

#include "keypoints/types.hpp"

namespace mpfast {

template <Rule RULE>
using ScanSearch = Keypoints<RULE, 16, SCAN_LANES, true>;

constexpr int BEAT_CELLS = SCAN_LANES / CELL_SIDE;

using Levels = Lanes<uint16_t, SCAN_LANES>;
using PatchRow = ap_uint<16 * PATCH_COLUMNS>;
using ThumbnailWord = ap_uint<16 * BEAT_CELLS>;

// One a frame, before its planes.
struct ScanConfig {
    Config search;
    bool use_background, raw;
    uint8_t thumbnail_shift;
};

// Each row starts on a new beat. Spare lanes, and planes that the configuration does not use, are ignored.
struct ScanInput {
    Levels pixels, background, pedestals[GAIN_STAGES], factors[GAIN_STAGES];
};

// A word of cells for each beat of every fourth row, then a `last` one of {steps, step logarithms}.
struct ThumbnailOutput {
    ThumbnailWord data;
    bool last;
};

inline int clip_level(int value) {
#pragma HLS inline
    return smaller(larger(value, 0), INVALID - 1);
}

}  // namespace mpfast
