// UDP payloads of JUNGFRAU modules go into a ring in card memory. docs/reference/network-kernel.md has the contract.
#pragma once

#include "network/parser.hpp"
#include "network/ring.hpp"
#include "network/writer.hpp"

namespace mpfast {
namespace network {

// The buffer has words for every notice and order that can wait, and for the packet in each of three processes.
constexpr int WAITING_ORDERS = 2;
constexpr int WAITING_NOTICES = BUFFERED_PACKETS - WAITING_ORDERS - 3;
constexpr int BUFFERED_WORDS = BUFFERED_PACKETS * PACKET_WORDS;

inline void front_end(Stream<Arrival>& arrivals, Stream<Closed>& closed, Stream<Tally>& tallies, Stripe ring0,
                      Stripe ring1, Stripe ring2, Stripe ring3, Settings settings) {
#pragma HLS dataflow
    Stream<Word> words;
    MPFAST_DEPTH(words, BUFFERED_WORDS);
    Stream<Notice> notices;
    MPFAST_DEPTH(notices, WAITING_NOTICES);
    Stream<Order> orders;
    MPFAST_DEPTH(orders, WAITING_ORDERS);

    MPFAST_PROCESS(parser(arrivals, words, notices, settings));
    MPFAST_PROCESS(ring(notices, orders, tallies, settings));
    MPFAST_PROCESS(writer(orders, words, closed, ring0, ring1, ring2, ring3));
}

}  // namespace network
}  // namespace mpfast
