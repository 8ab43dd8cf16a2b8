// simulator.h around an HLS top. A misused stream counts as a stray access. As on a card, the kernel is told of no bus
// error; interrupts are not modelled. With a seed in MPFAST_HLS_SCHEDULE, the FIFOs are bounded.
#include <cstdlib>

#include "simulator.h"

static uint32_t scalar(const Simulator& simulator, uint32_t offset);
static uint64_t pointer(const Simulator& simulator, uint32_t offset);

#include "mpfast_call.hpp"  // generated: the top, and `call`, which hands it the registers

struct Simulator {
    mpfast::Card card;
    std::map<uint32_t, uint32_t> registers;
    bool started = false, done = false;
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

EXPORTED uint64_t sim_advance(Simulator* simulator, uint64_t) {
    if (!simulator->started) return 0;
    mpfast::Card::current() = &simulator->card;
    if (const char* seed = std::getenv("MPFAST_HLS_SCHEDULE")) {
        mpfast::Scheduler scheduler(std::atoi(seed));
        mpfast::Scheduler::current() = &scheduler;
        if (!scheduler.run([simulator] { call(*simulator); })) simulator->card.fault("the processes are deadlocked");
        mpfast::Scheduler::current() = nullptr;
    } else {
        try {
            call(*simulator);
        } catch (const mpfast::Starved&) {  // already counted
        }
    }
    simulator->started = false;
    simulator->done = true;
    return 0;
}
