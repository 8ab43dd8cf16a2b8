// Gives the pixels of each descriptor's slot in raster order, half a word at a time, with missing packets as
// MISSING_PIXEL.
#pragma once

#include "network/types.hpp"

namespace mpfast {
namespace network {

template <class Half>
void reader(const Descriptor descriptors[ORDER_FRAMES], Register frames, Stream<Half>& out, Source<Piece> slots0,
            Source<Piece> slots1, Source<Piece> slots2, Source<Piece> slots3) {
    static_assert(MISSING_PIXEL == 0xFFFF, "a missing piece is all ones");
    const Beat missing = -1;
    for (Register frame = 0; frame < frames; ++frame) {
        const uint64_t first = field<DESCRIPTOR_SLOT_AT, 32>(descriptors[frame]) * SLOT_WORDS;
        const Mask mask = descriptors[frame] >> DESCRIPTOR_MASK_AT;
        for (int index = 0; index < SLOT_WORDS; ++index) {
#pragma HLS pipeline II=2
#pragma HLS loop_flatten off
            // Read even where missing, since a read under a condition makes no burst.
            const Beat lower = Beat(slots1[first + index]) << STRIPE_BITS | Beat(slots0[first + index]);
            const Beat upper = Beat(slots3[first + index]) << STRIPE_BITS | Beat(slots2[first + index]);
            const bool arrived = mask[index / PACKET_WORDS];
            out.write({{arrived ? lower : missing}});
            out.write({{arrived ? upper : missing}});
        }
    }
}

}  // namespace network
}  // namespace mpfast
