// The paper's rule, as two stencil stages. Each candidate points at the brightest pixel of its 3 x 3, and a pixel that
// is pointed at is a key point: so each is listed once, in raster order, whichever lane its candidates were in.
#pragma once

#include "keypoints/stencil.hpp"

namespace mpfast {

using Direction = ap_uint<4>;  // a place in a 3 x 3, in raster order
constexpr int DIRECTIONS = 9, NOWHERE = DIRECTIONS;

template <class K>
struct Point {
    using In = typename K::Difference;
    using Out = Direction;
    static constexpr int DOWN = REACH, ACROSS = REACH;

    static In outside() { return In::of(0, false); }

    template <class Window>
    static Out apply(const Window& window, int lane, Place place, const Config& config) {
#pragma HLS inline
        const int level = window.at(lane, 0, 0).value;
        const int darker_arms = (level > window.at(lane, 0, -REACH).value) + (level > window.at(lane, 0, REACH).value) +
                                (level > window.at(lane, -REACH, 0).value) + (level > window.at(lane, REACH, 0).value);
        const bool inside = place.row >= REACH && place.row < config.height - REACH && place.column >= REACH &&
                            place.column < config.width - REACH;
        int brightest = 0;
        int greatest = 0;
        for (int direction = 0; direction < DIRECTIONS; ++direction) {
            const int other = window.at(lane, direction / 3 - 1, direction % 3 - 1).value;
            if (other >= greatest) {
                brightest = direction;
                greatest = other;
            }
        }
        return inside && level >= config.threshold && darker_arms >= 3 ? brightest : NOWHERE;
    }
};

struct PointedAt {
    using In = Direction;
    using Out = bool;
    static constexpr int DOWN = 1, ACROSS = 1;

    static In outside() { return NOWHERE; }

    template <class Window>
    static Out apply(const Window& window, int lane, Place, const Config&) {
#pragma HLS inline
        bool found = false;
        for (int direction = 0; direction < DIRECTIONS; ++direction) {
            found |= window.at(lane, 1 - direction / 3, 1 - direction % 3).to_int() == direction;
        }
        return found;
    }
};

template <class K, std::enable_if_t<K::RULE == Rule::paper, int> = 0>
void mark(Stream<Config>& config_in, Stream<Lanes<typename K::Difference, K::LANES>>& in, Stream<Config>& config_out,
          Stream<Lanes<bool, K::LANES>>& out, Register frames) {
#pragma HLS dataflow
    Stream<Config> to_pointed_at;
    Stream<Lanes<Direction, K::LANES>> directions;

    MPFAST_PROCESS(stencil<K, Point<K>>(config_in, in, to_pointed_at, directions, frames));
    MPFAST_PROCESS(stencil<K, PointedAt>(to_pointed_at, directions, config_out, out, frames));
}

}  // namespace mpfast
