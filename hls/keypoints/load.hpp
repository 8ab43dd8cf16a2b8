// Reads the planes in bursts and makes the core's beats of them.
#pragma once

#include "keypoints/types.hpp"

namespace mpfast {

struct Arguments {
    Register width, height, frames, threshold, margin, max_valid, use_background, capacity;

    bool legal(int bits) const {
#pragma HLS inline
        return width >= 1 && width <= MAX_WIDTH && height >= 1 && height <= MAX_HEIGHT && frames >= 1 &&
               frames <= MAX_FRAMES && threshold <= UINT16_MAX && margin <= MAX_MARGIN && max_valid < (1u << bits) &&
               use_background <= 1 && capacity % 2 == 0 && capacity <= MAX_CAPACITY;
    }

    Config config() const {
#pragma HLS inline
        return {uint16_t(width),  uint16_t(height),    uint16_t(threshold),
                uint16_t(margin), uint16_t(max_valid), capacity};
    }
};

// How a plane lies in memory, as in mpfast/fpga/layout.py.
template <class K, int STRIPES>
struct Plane {
    static constexpr int WORD_PIXELS = larger(K::LANES, NARROWEST_PORT / K::BITS);
    static constexpr int STRIPE_PIXELS = WORD_PIXELS / STRIPES;
    static constexpr int WORD_BEATS = WORD_PIXELS / K::LANES;
    static_assert(STRIPES == 1 || WORD_BEATS == 1, "only words of one beat are striped");

    struct Word {
        ap_uint<STRIPE_PIXELS * K::BITS> stripe[STRIPES];
    };

    static uint32_t words(const Arguments& arguments) {
        return uint16_t(arguments.height) * ((uint16_t(arguments.width) + WORD_PIXELS - 1) / WORD_PIXELS);
    }

    static typename K::Pixel pixel(const Word& word, int lane) {
#pragma HLS inline
        return pixel_of<K::BITS>(word.stripe[lane / STRIPE_PIXELS], lane % STRIPE_PIXELS);
    }

    static void next_beat(Word& word) {
#pragma HLS inline
        word.stripe[0] >>= K::LANES * K::BITS % (WORD_PIXELS * K::BITS);
    }
};

template <class P, class... Port>
void load_pixels(Stream<typename P::Word>& out, Arguments arguments, Port... stripes) {
    const uint64_t words = uint64_t{P::words(arguments)} * uint16_t(arguments.frames);
    for (uint64_t index = 0; index < words; ++index) {
#pragma HLS pipeline II=1
        out.write({{stripes[index]...}});
    }
}

// The same plane for every frame, if it is `used`.
template <class P, class... Port>
void load_repeated(Stream<typename P::Word>& out, Arguments arguments, Register used, Port... stripes) {
    const uint32_t words = P::words(arguments), frames = used ? arguments.frames : 0;
    for (uint32_t frame = 0; frame < frames; ++frame) {
        for (uint32_t index = 0; index < words; ++index) {
#pragma HLS pipeline II=1
// Flattened, the index would no longer only rise, and no burst would be inferred.
#pragma HLS loop_flatten off
            out.write({{stripes[index]...}});
        }
    }
}

template <class K, class P>
void unpack(Stream<typename P::Word>& pixels, Stream<typename P::Word>& background, Stream<Config>& config_out,
            Stream<typename K::Input>& out, Arguments arguments) {
    const Config config = arguments.config();
    const int beats = K::beats(config.width), steps = config.height * beats;

    for (Register frame = 0; frame < arguments.frames; ++frame) {
        config_out.write(config);
        Cursor at(beats);
        typename P::Word pixel_word = {{0}}, background_word = {{0}};

        for (int step = 0; step < steps; ++step, at.advance()) {
#pragma HLS pipeline II=1
            if (at.beat % P::WORD_BEATS == 0) {
                pixel_word = pixels.read();
                if (arguments.use_background) background_word = background.read();
            } else {
                P::next_beat(pixel_word);
                P::next_beat(background_word);
            }
            typename K::Input beat;
            for (int lane = 0; lane < K::LANES; ++lane) {
                beat.pixel[lane] = P::pixel(pixel_word, lane);
                beat.background[lane] = arguments.use_background ? P::pixel(background_word, lane) : 0;
            }
            beat.last = step == steps - 1;
            out.write(beat);
        }
    }
}

}  // namespace mpfast
