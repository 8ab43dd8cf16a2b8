// The Vitis wrapper of the key-point core: load, compute, store. `Port` is a `Source` for each stripe of a plane.
#pragma once

#include "keypoints/core.hpp"
#include "keypoints/load.hpp"
#include "keypoints/store.hpp"

namespace mpfast {

template <class K, class... Port>
struct KeypointKernel {
    using P = Plane<K, sizeof...(Port)>;

    static void run(Port... pixels, Port... background, Sink<ResultWord> records, Sink<ResultWord> status,
                    Register width, Register height, Register frames, Register threshold, Register margin,
                    Register max_valid, Register use_background, Register capacity) {
#pragma HLS inline
        const Arguments arguments = {width, height, frames, threshold, margin, max_valid, use_background, capacity};
        if (arguments.legal(K::BITS)) {
            search(pixels..., background..., records, status, arguments, frames, use_background);
        } else {
            status[0] = result_word(0, FLAG_WRITTEN | FLAG_ILLEGAL);
        }
    }

    static void search(Port... pixels, Port... background, Sink<ResultWord> records, Sink<ResultWord> status,
                       Arguments arguments, Register frames, Register use_background) {
#pragma HLS dataflow
        Stream<typename P::Word> pixel_words, background_words;
        Stream<Config> config;
        Stream<typename K::Input> beats;
        Stream<Output> listed;
        Stream<ResultWord> batched;
        MPFAST_DEPTH(batched, BATCHED_WORDS);
        Stream<Burst> bursts;
        MPFAST_DEPTH(bursts, 4);

        MPFAST_PROCESS(load_pixels<P>(pixel_words, arguments, pixels...));
        MPFAST_PROCESS(load_repeated<P>(background_words, arguments, use_background, background...));
        MPFAST_PROCESS(unpack<K, P>(pixel_words, background_words, config, beats, arguments));
        MPFAST_PROCESS(keypoints_core<K>(config, beats, listed, frames));
        MPFAST_PROCESS(batch(listed, batched, bursts, frames));
        MPFAST_PROCESS(store(batched, bursts, records, status, arguments));
    }
};

}  // namespace mpfast
