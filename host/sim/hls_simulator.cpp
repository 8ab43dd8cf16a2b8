// simulator.h around an HLS top. A misused stream counts as a stray access. As on a card, the kernel is told of no bus
// error; interrupts are not modelled. With a seed in MPFAST_HLS_SCHEDULE, the FIFOs are bounded.
#include <cstdlib>

#include "mpfast_call.hpp"  // generated: the top, and CALL, which hands it the registers
#include "packet_queue.h"
#include "simulator.h"

struct Simulator {
    mpfast::Card card;
    std::map<uint32_t, uint32_t> registers;
    bool started = false, done = false;
    PacketQueue unsent;
#if TAKES_PACKETS
    mpfast::Stream<mpfast::network::Transfer> packets, replies;
    std::unique_ptr<mpfast::Scheduler> scheduler;  // of the run under way
#endif
};

static uint32_t scalar(const Simulator& simulator, uint32_t offset) {
    const auto found = simulator.registers.find(offset);
    return found == simulator.registers.end() ? 0 : found->second;
}

static uint64_t pointer(const Simulator& simulator, uint32_t offset) {
    return uint64_t{scalar(simulator, offset + 4)} << 32 | scalar(simulator, offset);
}

// Only these are exported, so that kernels loaded side by side share no state.
#define EXPORTED __attribute__((visibility("default")))

EXPORTED Simulator* sim_open() { return new Simulator; }

EXPORTED void sim_close(Simulator* simulator) { delete simulator; }

EXPORTED void sim_map(Simulator* simulator, uint64_t address, uint8_t* data, uint64_t bytes) {
    simulator->card.memory.map(address, data, bytes);
}

EXPORTED void sim_unmap(Simulator* simulator, uint64_t address) { simulator->card.memory.unmap(address); }

EXPORTED uint64_t sim_stray_accesses(Simulator* simulator) {
    return simulator->card.memory.stray_accesses + simulator->card.stream_faults;
}

EXPORTED void sim_write(Simulator* simulator, uint32_t offset, uint32_t value) {
    if (offset == mpfast::CONTROL) {
        simulator->started |= (value & mpfast::CONTROL_START) != 0;
    } else {
        simulator->registers[offset] = value;
    }
}

EXPORTED uint32_t sim_read(Simulator* simulator, uint32_t offset) {
    using namespace mpfast;
    if (offset != CONTROL) return scalar(*simulator, offset);
    const bool done = simulator->done;
    simulator->done = false;
    return (simulator->started ? CONTROL_START : CONTROL_IDLE) | (done ? CONTROL_DONE | CONTROL_READY : 0);
}

EXPORTED void sim_send(Simulator* simulator, const uint8_t* payload, uint32_t bytes, uint32_t socket) {
    simulator->unsent.push(payload, bytes, socket);
}

EXPORTED uint64_t sim_unsent(Simulator* simulator) { return simulator->unsent.size(); }

#if TAKES_PACKETS
static bool resume(Simulator& simulator) {
    mpfast::Scheduler::current() = simulator.scheduler.get();
    const bool ended = simulator.scheduler->resume();
    mpfast::Scheduler::current() = nullptr;
    return ended;
}

// Its FIFOs are always bounded. Each packet comes when every process waits, so a deadlock is the host's time-out.
static bool run(Simulator& simulator, const char* seed) {
    if (!simulator.scheduler) {
        simulator.scheduler = std::make_unique<mpfast::Scheduler>(seed ? std::atoi(seed) : 0);
        simulator.scheduler->start([&simulator] { CALL(simulator); });
    }
    ++simulator.card.host_turns;
    bool ended = resume(simulator);
    while (!ended && simulator.unsent.size()) {
        mpfast::network::Transfer transfer;
        const PacketQueue::Beat beat = simulator.unsent.pop(&transfer.data);
        transfer.keep = beat.keep, transfer.last = beat.last, transfer.dest = beat.socket;
        simulator.packets.write(transfer);
        if (!beat.last) continue;
        ended = resume(simulator);
        if (!simulator.packets.empty()) simulator.card.fault("the input was stalled");
        while (!simulator.packets.empty()) simulator.packets.read();
    }
    if (ended) simulator.scheduler.reset();
    return ended;
}
#else
static bool run(Simulator& simulator, const char* seed) {
    if (seed) {
        mpfast::Scheduler scheduler(std::atoi(seed));
        mpfast::Scheduler::current() = &scheduler;
        if (!scheduler.run([&simulator] { CALL(simulator); })) simulator.card.fault("the processes are deadlocked");
        mpfast::Scheduler::current() = nullptr;
    } else {
        try {
            CALL(simulator);
        } catch (const mpfast::Starved&) {  // already counted
        }
    }
    return true;
}
#endif

EXPORTED uint64_t sim_advance(Simulator* simulator, uint64_t) {
    mpfast::Card::current() = &simulator->card;
    if (simulator->started && run(*simulator, std::getenv("MPFAST_HLS_SCHEDULE"))) {
        simulator->started = false;
        simulator->done = true;
    }
    return 0;
}
