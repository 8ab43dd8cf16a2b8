// Gives each packet its place in the ring or drops it, and closes frames, as mpfast/jungfrau/ring.py specifies.
#pragma once

#include "network/types.hpp"

namespace mpfast {
namespace network {

// One of a module's last two frames, by the parity of its number.
struct Entry {
    bool seen, open;
    uint64_t frame, bunch_id;
    uint32_t daq_info, serial, slot;
    Mask mask;
};

struct Module {
    uint8_t number, silence;
    uint64_t newest;
    uint32_t opened;
    Entry entries[2];

    void close(int parity, Stream<Order>& orders) {
#pragma HLS inline
        Entry& entry = entries[parity];
        if (!entry.open) return;
        entry.open = false;
        const Descriptor descriptor =
            Descriptor(entry.frame) << DESCRIPTOR_FRAME_AT | Descriptor(entry.bunch_id) << DESCRIPTOR_BUNCH_ID_AT |
            Descriptor(entry.daq_info) << DESCRIPTOR_DAQ_INFO_AT | Descriptor(entry.serial) << DESCRIPTOR_SERIAL_AT |
            Descriptor(entry.slot) << DESCRIPTOR_SLOT_AT | Descriptor(number) << DESCRIPTOR_MODULE_AT |
            Descriptor(entry.mask) << DESCRIPTOR_MASK_AT;
        orders.write({Order::close, 0, 0, descriptor});
    }

    void close_both(Stream<Order>& orders) {
#pragma HLS inline
        close(1 - newest % 2, orders);
        close(newest % 2, orders);
    }

    // Makes `frame` the newest, unless it is that or a little behind, and closes the frames that this leaves behind.
    void advance(uint64_t frame, Stream<Order>& orders) {
#pragma HLS inline
        const int64_t ahead = frame - newest;
        if (silence == CLOSING_TICKS || ahead < -LATE_FRAMES || ahead > 1) {
            close_both(orders);
            entries[0].seen = entries[1].seen = false;
            newest = frame;
        } else if (ahead == 1) {
            close(frame % 2, orders);
            entries[frame % 2].seen = false;
            newest = frame;
        }
    }

    // Returns the packet's fate.
    int place(const Notice& packet, Register frame_bits, Stream<Order>& orders) {
#pragma HLS inline
        advance(packet.frame, orders);
        Entry& entry = entries[packet.frame % 2];
        if (newest - packet.frame > 1 || (entry.seen && !entry.open)) {
            // A run of late packets between frames is an acquisition that counts from 1 again.
            if (!entries[0].open && !entries[1].open) ++silence;
            return FATE_LATE;
        }
        if (!entry.seen) {
            const uint32_t slot = uint32_t{number} << frame_bits | (opened & ((1u << frame_bits) - 1));
            entry = {true, true, packet.frame, packet.bunch_id, packet.daq_info, opened, slot, 0};
            ++opened;
        }
        if (entry.mask[packet.number]) return FATE_REPEATED;

        entry.mask[packet.number] = 1;
        silence = 0;
        orders.write({Order::keep, PACKET_WORDS, entry.slot * PACKETS + packet.number, 0});
        if (ap_uint<PACKETS>(entry.mask).and_reduce()) close(packet.frame % 2, orders);
        return FATE_USED;
    }
};

// A packet may take a hundred clocks here, so nothing is pipelined. Stopping closes every open frame.
inline void ring(Stream<Notice>& notices, Stream<Order>& orders, Stream<Tally>& tallies, Settings settings) {
    Module modules[MAX_MODULES];
    for (int n = 0; n < MAX_MODULES; ++n) modules[n] = {uint8_t(n), CLOSING_TICKS, 0, 0, {}};
    Tally tally = {};

    for (bool running = true; running;) {
#pragma HLS pipeline off
        const Notice notice = notices.read();
        running = notice.kind != Notice::stop;
        if (notice.kind == Notice::tick || !running) {
            for (Module& module : modules) {
#pragma HLS pipeline off
                module.silence = smaller(module.silence + 1, CLOSING_TICKS);
                if (module.silence == CLOSING_TICKS || !running) module.close_both(orders);
            }
        } else {
            const bool sound = notice.kind == Notice::packet;  // the parser has counted the others
            const int fate = sound ? modules[notice.module].place(notice, settings.frame_bits, orders) : FATES;
            if (sound) ++tally.count[fate];
            if (fate != FATE_USED) orders.write({Order::discard, notice.words, 0, 0});
        }
        tally.count[FATE_WRONG_LENGTH] = notice.refused.wrong_length;
        tally.count[FATE_FOREIGN] = notice.refused.foreign;
        tally.count[FATE_MISADDRESSED] = notice.refused.misaddressed;
        tally.count[FATE_NO_ROOM] = notice.refused.no_room;
        tally.stop = !running;
        tallies.write(tally);
    }
    orders.write({Order::stop, 0, 0, 0});
}

}  // namespace network
}  // namespace mpfast
