// Writes each packet as one burst a stripe, or discards it. A descriptor passes only after the writes before it.
#pragma once

#include "network/types.hpp"

namespace mpfast {
namespace network {

inline void writer(Stream<Order>& orders, Stream<Word>& words, Stream<Closed>& closed, Sink<Piece> ring0,
                   Sink<Piece> ring1, Sink<Piece> ring2, Sink<Piece> ring3) {
    for (bool running = true; running;) {
// Not overlapped, an order ends only when memory has answered its bursts.
#pragma HLS pipeline off
        const Order order = orders.read();
        running = order.kind != Order::stop;
        if (order.kind == Order::keep) {
            const uint64_t first = uint64_t{order.place} * PACKET_WORDS;
            for (int index = 0; index < PACKET_WORDS; ++index) {
#pragma HLS pipeline II=1
                const Word word = words.read();
                ring0[first + index] = word.stripe[0];
                ring1[first + index] = word.stripe[1];
                ring2[first + index] = word.stripe[2];
                ring3[first + index] = word.stripe[3];
            }
        } else if (order.kind == Order::discard) {
            for (int index = 0; index < order.words; ++index) {
#pragma HLS pipeline II=1
                words.read();
            }
        } else {
            closed.write({order.descriptor, !running});
        }
    }
}

}  // namespace network
}  // namespace mpfast
