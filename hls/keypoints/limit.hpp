// Delays the candidates by a band of tiles, until their tile's noise is known, and marks those above its limit.
// The delay line is a memory of this process, not a FIFO between two, so no depth has to be tuned against deadlock.
#pragma once

#include "keypoints/types.hpp"

namespace mpfast {

// The contrast to exceed. A saturated contrast always does.
inline int limit_of(int noise, const Config& config) {
#pragma HLS inline
    constexpr int ONE = 1 << NOISE_FRACTION_BITS, SATURATING_EXPONENT = 16;
    const int sum = noise + config.margin, exponent = smaller(sum >> NOISE_FRACTION_BITS, SATURATING_EXPONENT);
    const int antilogarithm = (ONE | (sum & (ONE - 1))) << exponent >> NOISE_FRACTION_BITS;
    return smaller(antilogarithm + config.threshold, MAX_CONTRAST - 1);
}

template <class K>
void limit(Stream<Config>& config_in, Stream<typename K::Measured>& in, Stream<Config>& config_out,
           Stream<Lanes<bool, K::LANES>>& out, Register frames) {
    constexpr int TILE_LANES = K::LANES / K::GROUP_TILES;
    // A limit is written in its group's last beat and read from the group's first beat in the next row.
    constexpr int LEAST_PITCH = MIN_PITCH + K::GROUP_BEATS - 1;
    static_assert(LEAST_PITCH - (K::GROUP_BEATS - 1) >= MIN_PITCH, "C simulation cannot check the dependence pragma");

    Lanes<typename K::Candidate, K::LANES> delay[TILE_ROWS * K::MAX_BEATS];
#pragma HLS aggregate variable=delay compact=bit
#pragma HLS bind_storage variable=delay type=ram_s2p impl=bram
    typename K::Limit limits[K::GROUP_TILES][2 * K::MAX_GROUPS];  // of the band that enters and the one that leaves
#pragma HLS array_partition variable=limits type=complete dim=1

    for (Register frame = 0; frame < frames; ++frame) {
        const Config config = pass_on(config_in, config_out);
        const int beats = K::beats(config.width), pitch = larger(beats, LEAST_PITCH);
        const int steps = (config.height + TILE_ROWS) * pitch;
        Cursor at(pitch);

        for (int step = 0; step < steps; ++step, at.advance()) {
#pragma HLS pipeline II=1
#pragma HLS dependence variable=delay type=inter direction=RAW dependent=true distance=MIN_PITCH
#pragma HLS dependence variable=limits type=inter direction=RAW dependent=true distance=MIN_PITCH
            if (at.beat >= beats) continue;
            const int slot = at.row % TILE_ROWS * K::MAX_BEATS + at.beat;
            const int entering = at.beat / K::GROUP_BEATS * 2 + at.row / TILE_ROWS % 2, leaving = entering ^ 1;

            if (at.row >= TILE_ROWS) {
                const auto candidates = delay[slot];
                Lanes<bool, K::LANES> marks;
                for (int tile = 0; tile < K::GROUP_TILES; ++tile) {
                    const int bound = limits[tile][leaving];
                    for (int lane = tile * TILE_LANES; lane < (tile + 1) * TILE_LANES; ++lane) {
                        marks.lane[lane] = candidates.lane[lane].to_int() > bound;
                    }
                }
                out.write(marks);
            }
            if (at.row < config.height) {
                const typename K::Measured measured = in.read();
                delay[slot] = measured.candidates;
                // The last value written is the final one.
                for (int tile = 0; tile < K::GROUP_TILES; ++tile) {
                    limits[tile][entering] = limit_of(measured.noise[tile].to_int(), config);
                }
            }
        }
    }
}

}  // namespace mpfast
