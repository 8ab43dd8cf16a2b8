// Takes raw JUNGFRAU pixels to levels, and deals each beat to the search, the thumbnail and `gather`.
#pragma once

#include "scan/types.hpp"

namespace mpfast {

inline int converted(const ScanInput& beat, int lane) {
#pragma HLS inline
    const int pixel = beat.pixels.lane[lane], code = pixel >> ADU_BITS;
    const int stage = code == STAGE_CODES_0 ? 0 : code == STAGE_CODES_1 ? 1 : 2;
    const int pedestal = beat.pedestals[stage].lane[lane], factor = beat.factors[stage].lane[lane];
    const bool is_error = (stage == 2 && code != STAGE_CODES_2) || pixel == ERROR_CODES_0 || pixel == ERROR_CODES_1;
    if (is_error || factor == 0) return INVALID;
    if (pixel == SATURATED_CODE) return INVALID - 1;

    const int value = pixel % (1 << ADU_BITS) << PEDESTAL_FRACTION_BITS;
    const int bits = stage == 0 ? FACTOR_FRACTION_BITS_0 : stage == 1 ? FACTOR_FRACTION_BITS_1 : FACTOR_FRACTION_BITS_2;
    const int64_t product = int64_t{stage == 0 ? value - pedestal : pedestal - value} * factor;
    const int halves = product >> (bits + PEDESTAL_FRACTION_BITS - 1);
    return clip_level((halves + 2 * ZERO_LEVEL + 1) >> 1);
}

template <class K>
void convert(Stream<ScanConfig>& config_in, Stream<ScanInput>& in, Stream<Config>& search_config,
             Stream<typename K::Input>& to_search, Stream<ScanConfig>& thumbnail_config,
             Stream<typename K::Input>& to_thumbnail, Stream<Config>& gather_config, Stream<Levels>& to_gather,
             Register frames) {
    for (Register frame = 0; frame < frames; ++frame) {
        const ScanConfig config = config_in.read();
        search_config.write(config.search);
        thumbnail_config.write(config);
        gather_config.write(config.search);
        const int steps = config.search.height * K::beats(config.search.width);

        for (int step = 0; step < steps; ++step) {
#pragma HLS pipeline II=1
            const ScanInput beat = in.read();
            typename K::Input out;
            Levels levels;
            for (int lane = 0; lane < SCAN_LANES; ++lane) {
                out.pixel[lane] = levels.lane[lane] = config.raw ? converted(beat, lane) : beat.pixels.lane[lane];
                out.background[lane] = config.use_background ? beat.background.lane[lane] : 0;
            }
            out.last = step == steps - 1;
            to_search.write(out);
            to_thumbnail.write(out);
            to_gather.write(levels);
        }
    }
}

}  // namespace mpfast
