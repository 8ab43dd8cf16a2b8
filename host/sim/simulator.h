// One simulated kernel behind its real registers and memory ports. The Verilated RTL and the HLS C++ each build into
// a shared library with these functions, which mpfast/fpga/simulator.py calls.
#pragma once

#include <cstdint>

struct Simulator;

extern "C" {
Simulator* sim_open();  // comes out of reset
void sim_close(Simulator* simulator);

// The kernel sees the caller's `bytes` at `address`. Any access outside such regions is stray.
void sim_map(Simulator* simulator, uint64_t address, uint8_t* data, uint64_t bytes);
void sim_unmap(Simulator* simulator, uint64_t address);
uint64_t sim_stray_accesses(Simulator* simulator);

void sim_write(Simulator* simulator, uint32_t offset, uint32_t value);
uint32_t sim_read(Simulator* simulator, uint32_t offset);

// Queues a UDP payload for a network kernel. The RTL gets it at 100 Gb/s.
void sim_send(Simulator* simulator, const uint8_t* payload, uint32_t bytes, uint32_t socket);
uint64_t sim_unsent(Simulator* simulator);  // packets

// Runs a started kernel until it is done, or for about `cycles` clocks, and returns the clocks that passed. It does not
// clear the done bit. C++ has no clock: it runs to the end, or until it waits for the host, and returns 0.
uint64_t sim_advance(Simulator* simulator, uint64_t cycles);
}
