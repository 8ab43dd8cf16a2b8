// The board-neutral key-point core: for each of `frames` frames, a configuration and beats in, records and a trailer
// out. `K` is a `Keypoints<rule, bits, lanes>`.
//
// It cannot deadlock, whatever its FIFOs' depths. The stages form a chain, and each finishes a frame without any of the
// next. What passes stages by is one word a frame: `to_list` before its first beat, and `framing` after its last.
#pragma once

#include "keypoints/adaptive.hpp"
#include "keypoints/compact.hpp"
#include "keypoints/paper.hpp"
#include "keypoints/subtract.hpp"

namespace mpfast {

template <class K>
void keypoints_core(Stream<Config>& config, Stream<typename K::Input>& in, Stream<Output>& out, Register frames) {
#pragma HLS dataflow
    Stream<Config> to_mark, to_sift, to_list;
    Stream<Flags> framing;
    MPFAST_DEPTH(framing, 16);
    Stream<Lanes<typename K::Difference, K::LANES>> differences;
    Stream<Lanes<bool, K::LANES>> marks;
    Stream<Marked<K::LANES>> marked;
    MPFAST_DEPTH(marked, 32);
    Stream<Marked<K::PART_LANES>> parts;
    Stream<Marked<1>> points;

    MPFAST_PROCESS(subtract<K>(config, in, to_mark, differences, framing, frames));
    MPFAST_PROCESS(mark<K>(to_mark, differences, to_sift, marks, frames));
    MPFAST_PROCESS(sift<K>(to_sift, marks, to_list, marked, frames));
    MPFAST_PROCESS(split(marked, parts, frames));
    MPFAST_PROCESS(split(parts, points, frames));
    MPFAST_PROCESS(list(to_list, points, framing, out, frames));
}

}  // namespace mpfast
