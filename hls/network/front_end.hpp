// UDP payloads of JUNGFRAU modules in, whole modules in raster order out, through a ring in card memory.
// `to<n>` and `from<n>` are the same buffer. The counts must start at zero. docs/hardware.md has the contract.
// C simulation needs a `Scheduler`: run one after the other, the writer would lap the reader.
#pragma once

#include "network/parser.hpp"
#include "network/reader.hpp"
#include "network/ring.hpp"
#include "network/writer.hpp"

namespace mpfast {
namespace network {

// The buffer has words for every notice and order that can wait, and for the packet in each of three processes.
constexpr int WAITING_ORDERS = 2;
constexpr int WAITING_NOTICES = BUFFERED_PACKETS - WAITING_ORDERS - 3;
constexpr int BUFFERED_WORDS = BUFFERED_PACKETS * PACKET_WORDS;

inline void front_end(Stream<Arrival>& arrivals, Stream<Closed>& modules, Stream<Pixels>& pixels, Sink<Piece> to0,
                      Sink<Piece> to1, Sink<Piece> to2, Sink<Piece> to3, Source<Piece> from0, Source<Piece> from1,
                      Source<Piece> from2, Source<Piece> from3, ParserCounts& parser_counts, RingCounts& ring_counts,
                      Settings settings) {
#pragma HLS dataflow
    Stream<Word> words;
    MPFAST_DEPTH(words, BUFFERED_WORDS);
    Stream<Notice> notices;
    MPFAST_DEPTH(notices, WAITING_NOTICES);
    Stream<Order> orders;
    MPFAST_DEPTH(orders, WAITING_ORDERS);
    Stream<Closed> closed;
    MPFAST_DEPTH(closed, QUEUED_MODULES);

    MPFAST_PROCESS(parser(arrivals, words, notices, parser_counts, settings));
    MPFAST_PROCESS(ring(notices, orders, ring_counts, settings));
    MPFAST_PROCESS(writer(orders, words, closed, to0, to1, to2, to3));
    MPFAST_PROCESS(reader(closed, modules, pixels, from0, from1, from2, from3));
}

}  // namespace network
}  // namespace mpfast
