// Gives each closed module's descriptor and then its pixels in raster order, with missing packets as MISSING_PIXEL.
#pragma once

#include "network/types.hpp"

namespace mpfast {
namespace network {

inline void reader(Stream<Closed>& closed, Stream<Closed>& modules, Stream<Pixels>& out, Source<Piece> ring0,
                   Source<Piece> ring1, Source<Piece> ring2, Source<Piece> ring3) {
    static_assert(MISSING_PIXEL == 0xFFFF, "a missing piece is all ones");
    const Piece missing = -1;
    for (;;) {
        const Closed module = closed.read();
        modules.write(module);
        if (module.stop) return;
        const uint64_t first = field<DESCRIPTOR_SLOT_AT, 32>(module.descriptor) * SLOT_WORDS;
        const Mask mask = module.descriptor >> DESCRIPTOR_MASK_AT;
        for (int index = 0; index < SLOT_WORDS; ++index) {
#pragma HLS pipeline II=1
            // Read even where missing, since a read under a condition makes no burst.
            Word word = {{ring0[first + index], ring1[first + index], ring2[first + index], ring3[first + index]}};
            if (!mask[index / PACKET_WORDS]) word = {{missing, missing, missing, missing}};
            out.write({word, index == SLOT_WORDS - 1});
        }
    }
}

}  // namespace network
}  // namespace mpfast
