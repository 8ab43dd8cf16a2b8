// The HLS front end in C simulation. Its arguments are the scheduler's seed, and 1 for a flood: packets then come
// without a pause, and the output is taken only after the last, so that a parser that ever waits deadlocks.
#include <cstdlib>

#include "network/front_end.hpp"
#include "traffic_file.h"

using namespace mpfast;
using namespace mpfast::network;

static void send(const Traffic& traffic, Stream<Arrival>& arrivals, bool flood) {
    for (uint32_t n = 0; n < traffic.events; ++n) {
        const Event event;
        for (size_t beat = 0; beat < event.beats(); ++beat) {
            Arrival arrival = {-1, 0, uint16_t(event.socket), true, beat + 1 == event.beats(), false, false};
            arrival.keep = event.copy_beat(beat, &arrival.data);
            arrivals.write(arrival);
        }
        if (event.payload.empty()) arrivals.write({0, 0, 0, false, false, true, false});
        if (!flood) Scheduler::current()->settle();
    }
    arrivals.write({0, 0, 0, false, false, false, true});
}

static void receive(Stream<Closed>& modules, Stream<Pixels>& pixels) {
    for (Closed module = modules.read(); !module.stop; module = modules.read()) {
        give(&module.descriptor, sizeof module.descriptor);
        for (bool last = false; !last;) {
            const Pixels beat = pixels.read();
            give(&beat.word, sizeof beat.word);
            last = beat.last;
        }
    }
}

int main(int, char** arguments) {
    Scheduler scheduler(std::atoi(arguments[1]));
    Scheduler::current() = &scheduler;
    const bool flood = std::atoi(arguments[2]);
    Card card;
    Card::current() = &card;
    Traffic traffic;
    traffic.map(card.memory);
    ParserCounts parsed = {};
    RingCounts placed = {};
    const auto run = [&] {
        Stream<Arrival> arrivals;
        Stream<Closed> modules;
        Stream<Pixels> pixels;
        const auto at = Traffic::address;
        const Settings settings = {traffic.modules, traffic.two_interfaces, traffic.frame_bits};
        bool sent = false;
        MPFAST_PROCESS(send(traffic, arrivals, flood), sent = true);
        MPFAST_PROCESS(front_end(arrivals, modules, pixels, {at(0)}, {at(1)}, {at(2)}, {at(3)}, {at(0)}, {at(1)},
                                 {at(2)}, {at(3)}, parsed, placed, settings));
        scheduler.wait([&] { return sent || !flood; });
        receive(modules, pixels);
    };
    if (!scheduler.run(run)) card.fault("the processes are deadlocked");
    const uint64_t counts[] = {parsed.received,     placed.used,    parsed.wrong_length, parsed.foreign,
                               parsed.misaddressed, parsed.no_room, placed.late,         placed.repeated};
    give(counts, sizeof counts);
    for (const uint32_t opened : placed.opened) give(&opened, sizeof opened);
    return card.stream_faults || card.memory.stray_accesses;
}
