// The adaptive rule: summits whose contrast exceeds a limit set by their tile's noise.
#pragma once

#include "keypoints/contrast.hpp"
#include "keypoints/limit.hpp"
#include "keypoints/noise.hpp"
#include "keypoints/smooth.hpp"
#include "keypoints/summit.hpp"

namespace mpfast {

// Contrast and summit share their line buffers.
template <class K>
struct Features {
    using In = typename K::Smoothed;
    using Out = typename K::Feature;
    static constexpr int DOWN = REACH, ACROSS = REACH;

    static In outside() { return In::of(0, false); }

    template <class Window>
    static Out apply(const Window& window, int lane, Place, const Config&) {
#pragma HLS inline
        return {contrast(window, lane), is_summit(window, lane)};
    }
};

template <class K, std::enable_if_t<K::RULE == Rule::adaptive, int> = 0>
void mark(Stream<Config>& config_in, Stream<Lanes<typename K::Difference, K::LANES>>& in, Stream<Config>& config_out,
          Stream<Lanes<bool, K::LANES>>& out, Register frames) {
#pragma HLS dataflow
    Stream<Config> to_columns, to_features, to_noise, to_limit;
    Stream<Lanes<typename K::RowSmoothed, K::LANES>> row_smoothed;
    Stream<Lanes<typename K::Smoothed, K::LANES>> smoothed;
    Stream<Lanes<typename K::Feature, K::LANES>> features;
    Stream<typename K::Measured> measured;

    MPFAST_PROCESS(stencil<K, SmoothRows<K>>(config_in, in, to_columns, row_smoothed, frames));
    MPFAST_PROCESS(stencil<K, SmoothColumns<K>>(to_columns, row_smoothed, to_features, smoothed, frames));
    MPFAST_PROCESS(stencil<K, Features<K>>(to_features, smoothed, to_noise, features, frames));
    MPFAST_PROCESS(noise<K>(to_noise, features, to_limit, measured, frames));
    MPFAST_PROCESS(limit<K>(to_limit, measured, config_out, out, frames));
}

}  // namespace mpfast
