// All that touches every pixel: for each of `frames` frames, a configuration and beats in; records and a trailer, their
// patches and the thumbnail out. `K` is a `ScanSearch<rule>`.
#pragma once

#include "keypoints/core.hpp"
#include "scan/convert.hpp"
#include "scan/gather.hpp"
#include "scan/thumbnail.hpp"

namespace mpfast {

template <class K>
void scan_core(Stream<ScanConfig>& config, Stream<ScanInput>& in, Stream<Output>& records, Stream<PatchRow>& patches,
               Stream<ThumbnailOutput>& thumbnails, Register frames) {
#pragma HLS dataflow
    // The search and `gather` meet again, so the one that needs fewer rows has a delay line. Without it they deadlock.
    constexpr int SEARCH_DEPTH = K::RULE == Rule::paper ? SEARCH_DELAY_ROWS * K::MAX_BEATS : 2;
    constexpr int GATHER_DEPTH = K::RULE == Rule::adaptive ? GATHER_DELAY_ROWS * K::MAX_BEATS : 2;
    Stream<Config> search_config, gather_config;
    Stream<ScanConfig> thumbnail_config;
    Stream<typename K::Input> to_search, to_thumbnail;
    MPFAST_DEPTH(to_search, SEARCH_DEPTH);
    Stream<Levels> to_gather;
    MPFAST_DEPTH(to_gather, GATHER_DEPTH);
    Stream<Output> found;

    MPFAST_PROCESS(
        convert<K>(config, in, search_config, to_search, thumbnail_config, to_thumbnail, gather_config, to_gather, frames));
    MPFAST_PROCESS(keypoints_core<K>(search_config, to_search, found, frames));
    MPFAST_PROCESS(thumbnail<K>(thumbnail_config, to_thumbnail, thumbnails, frames));
    MPFAST_PROCESS(gather<K>(gather_config, to_gather, found, records, patches, frames));
}

}  // namespace mpfast
