// The Vitis wrapper of the median core: load, compute, store. It is a chain, so no FIFO depth can deadlock it.
#pragma once

#include "median/core.hpp"

namespace mpfast {

template <class M>
struct MedianKernel {
    using Word = typename M::Word;

    static void run(Source<Word> pixels, Sink<Word> medians, Sink<ResultWord> status, Register words, Register depth) {
#pragma HLS inline
        const bool legal = words >= 1 && words <= MAX_MEDIAN_WORDS && depth >= 1 && depth <= M::MAX_DEPTH;
        if (legal) select(pixels, medians, words, depth);
        status[0] = legal ? result_word(words, FLAG_WRITTEN) : result_word(0, FLAG_WRITTEN | FLAG_ILLEGAL);
    }

    static void select(Source<Word> pixels, Sink<Word> medians, Register words, Register depth) {
#pragma HLS dataflow
        Stream<Word> loaded, selected;

        MPFAST_PROCESS(load(pixels, loaded, words, depth));
        MPFAST_PROCESS(median_core<M>(loaded, selected, words, depth));
        MPFAST_PROCESS(store(selected, medians, words));
    }

    static void load(Source<Word> pixels, Stream<Word>& out, Register words, Register depth) {
        const uint64_t total = uint64_t{words} * uint8_t(depth);
        for (uint64_t index = 0; index < total; ++index) {
#pragma HLS pipeline II=1
            out.write(pixels[index]);
        }
    }

    static void store(Stream<Word>& in, Sink<Word> medians, Register words) {
        for (Register index = 0; index < words; ++index) {
#pragma HLS pipeline II=1
            medians[index] = in.read();
        }
    }
};

}  // namespace mpfast
