// Joins the network layer's stream and the host's signals into arrivals. It takes every transfer until the run ends.
#pragma once

#include "network/types.hpp"

#ifndef MPFAST_CHECKED_CHANNELS
#include <ap_axi_sdata.h>
#endif

namespace mpfast {
namespace network {

#ifdef MPFAST_CHECKED_CHANNELS
using Transfer = AxiTransfer<BEAT_BITS, 16>;
#else
using Transfer = ap_axiu<BEAT_BITS, 0, 0, 16>;
#endif

struct Signals {
    bool tick, listening, running;
    bool replies;  // never set, which Vitis cannot know: it would take a stream that nothing writes for an input
};

inline void intake(Stream<Transfer>& packets, Stream<Transfer>& replies, Stream<Signals>& signals,
                   Stream<Arrival>& arrivals) {
    for (bool listening = true, running = true; running;) {
#pragma HLS pipeline II=1 style=flp
        MPFAST_IDLE_UNTIL(!packets.empty() || !signals.empty());
        Arrival arrival = {};
        if (!packets.empty()) {
            const Transfer in = packets.read();
            arrival = {in.data, in.keep.to_uint64(), uint16_t(in.dest), true, in.last != 0, false, false};
        } else if (!signals.empty()) {  // a port is idle for a third of the clocks at least
            const Signals given = signals.read();
            arrival.stop = !given.listening;
            arrival.tick = given.tick && given.listening;
            running = given.running;
            if (given.replies) replies.write(Transfer());
        }
        if (listening) arrivals.write(arrival);
        listening &= !arrival.stop;
    }
}

}  // namespace network
}  // namespace mpfast
