// Packets go into the ring as they come, and its slots through the scan kernel when the host orders it.
// One run lasts until the host ends it. `slots<n>` is the same buffer as `ring<n>`.
// docs/reference/network-kernel.md has the contract.
#pragma once

#include "network/front_end.hpp"
#include "network/intake.hpp"
#include "network/reader.hpp"
#include "network/reports.hpp"
#include "scan/kernel.hpp"

namespace mpfast {
namespace network {

template <class K>
struct NetworkKernel {
    using Scanner = ScanKernel<K>;
    using Port = typename Scanner::Port;
    using PatchPort = typename Scanner::PatchPort;

    static constexpr int PLANE_WORDS = ROWS * COLUMNS / SCAN_LANES;

    static void run(Stripe ring0, Stripe ring1, Stripe ring2, Stripe ring3, Stripe slots0,
                    Stripe slots1, Stripe slots2, Stripe slots3, Port background, Port map0, Port map1, Port map2,
                    Port map3, Port map4, Port map5, PatchPort patches, Sink<ThumbnailWord> thumbnails,
                    Sink<ResultWord> records, Sink<ResultWord> status, SharedSource<MailboxWord> commands,
                    SharedSink<MailboxWord> reports, Register modules, Register two_interfaces, Register frame_bits,
                    Stream<Transfer>& packets, Stream<Transfer>& replies) {
#pragma HLS inline
        const Settings settings = {modules, two_interfaces, frame_bits};
        if (settings.legal()) {
            serve(ring0, ring1, ring2, ring3, slots0, slots1, slots2, slots3, background, map0, map1, map2, map3, map4,
                  map5, patches, thumbnails, records, status, commands, reports, settings, packets, replies);
        } else {
            reports[0] = state_word({}, 0, 0, FLAG_WRITTEN | FLAG_ILLEGAL, true);
        }
    }

    static void serve(Stripe ring0, Stripe ring1, Stripe ring2, Stripe ring3, Stripe slots0,
                      Stripe slots1, Stripe slots2, Stripe slots3, Port background, Port map0, Port map1, Port map2,
                      Port map3, Port map4, Port map5, PatchPort patches, Sink<ThumbnailWord> thumbnails,
                      Sink<ResultWord> records, Sink<ResultWord> status, SharedSource<MailboxWord> commands,
                      SharedSink<MailboxWord> reports, Settings settings, Stream<Transfer>& packets,
                      Stream<Transfer>& replies) {
#pragma HLS dataflow
        Stream<Signals> signals;
        Stream<Finished> finished;
        Stream<Arrival> arrivals;
        Stream<Closed> closed;
        MPFAST_DEPTH(closed, QUEUED_MODULES);
        Stream<Tally> tallies;
        MPFAST_DEPTH(tallies, BUFFERED_PACKETS);

        MPFAST_PROCESS(obey(commands, signals, finished, slots0, slots1, slots2, slots3, background, map0, map1, map2,
                            map3, map4, map5, patches, thumbnails, records, status));
        MPFAST_PROCESS(intake(packets, replies, signals, arrivals));
        MPFAST_PROCESS(front_end(arrivals, closed, tallies, ring0, ring1, ring2, ring3, settings));
        MPFAST_PROCESS(report(closed, tallies, finished, reports));
    }

    // Polls the host's command, and carries out the orders in the queue in turn.
    static void obey(SharedSource<MailboxWord> commands, Stream<Signals>& signals, Stream<Finished>& finished,
                     Stripe slots0, Stripe slots1, Stripe slots2, Stripe slots3, Port background, Port map0, Port map1,
                     Port map2, Port map3, Port map4, Port map5, PatchPort patches, Sink<ThumbnailWord> thumbnails,
                     Sink<ResultWord> records, Sink<ResultWord> status) {
        uint16_t ticks = 0, last_order = 0;
        for (;;) {
#pragma HLS pipeline off
            const MailboxWord command = commands[0];
            const bool running = command[COMMAND_RUNNING_AT], listening = command[COMMAND_LISTENING_AT];
            signals.write({field<COMMAND_TICKS_AT, 16>(command) != ticks, listening && running, running, false});
            ticks = field<COMMAND_TICKS_AT, 16>(command);
            if (!running) break;
            if (field<COMMAND_ORDERS_AT, 16>(command) != last_order) {
                const uint32_t place = ++last_order % QUEUED_ORDERS, first_word = 1 + place * ORDER_WORDS;
                const MailboxWord order = commands[first_word];
                const Arguments arguments = arguments_of(order);
                const uint8_t shift = field<ORDER_THUMBNAIL_SHIFT_AT, 16>(order) & MAX_THUMBNAIL_SHIFT;
                const ScanConfig config = {arguments.config(), arguments.use_background != 0, true, shift};
                Descriptor descriptors[ORDER_FRAMES];
                for (Register frame = 0; frame < arguments.frames; ++frame) {
                    const MailboxWord word = commands[first_word + 1 + frame];
                    descriptors[frame] = word;
                }
                const uint64_t maps = field<ORDER_CONVERSION_AT, 16>(order) * PLANE_WORDS;
                scan(descriptors, slots0, slots1, slots2, slots3,
                     background + field<ORDER_BACKGROUND_AT, 16>(order) * PLANE_WORDS, map0 + maps, map1 + maps,
                     map2 + maps, map3 + maps, map4 + maps, map5 + maps, patches,
                     thumbnails + words_before<ThumbnailWord>(place, THUMBNAILS_SHIFT),
                     records + words_before<ResultWord>(place, RECORDS_SHIFT),
                     status + words_before<ResultWord>(place, STATUS_SHIFT), arguments, config, arguments.frames,
                     arguments.use_background, 1, words_before<PatchRow>(place, PATCHES_SHIFT));
                finished.write({last_order, false});
            } else {
                idle_until_host_has_run();
            }
        }
        finished.write({last_order, true});
    }

    // Where the results of the order at this place in the queue begin, in a buffer of 2^shift bytes a place.
    template <class Result>
    static uint32_t words_before(uint32_t place, int shift) {
#pragma HLS inline
        return (place << shift) / (Result::width / 8);
    }

    // No value of these bits is illegal, so a scan always takes the slots that were ordered.
    static Arguments arguments_of(const MailboxWord& order) {
#pragma HLS inline
        return {COLUMNS,
                ROWS,
                Register(field<ORDER_LAST_FRAME_AT, 16>(order) % ORDER_FRAMES + 1),
                Register(field<ORDER_THRESHOLD_AT, 16>(order)),
                Register(field<ORDER_MARGIN_AT, 16>(order) & MAX_MARGIN),
                Register(field<ORDER_MAX_VALID_AT, 16>(order)),
                Register(field<ORDER_USE_BACKGROUND_AT, 1>(order)),
                ORDER_CAPACITY};
    }

    static void scan(const Descriptor descriptors[ORDER_FRAMES], Stripe slots0, Stripe slots1, Stripe slots2,
                     Stripe slots3, Port background, Port map0, Port map1, Port map2, Port map3, Port map4, Port map5,
                     PatchPort patches, Sink<ThumbnailWord> thumbnails, Sink<ResultWord> records,
                     Sink<ResultWord> status, Arguments arguments, ScanConfig config, Register frames,
                     Register use_background, Register raw, Register first_patch_row) {
#pragma HLS dataflow
        Stream<typename Scanner::Word> pixels;

        MPFAST_PROCESS(reader(descriptors, frames, pixels, slots0, slots1, slots2, slots3));
        MPFAST_PROCESS(Scanner::scan_stream(pixels, background, map0, map1, map2, map3, map4, map5, patches, thumbnails,
                                            records, status, arguments, config, frames, use_background, raw,
                                            first_patch_row));
    }
};

}  // namespace network
}  // namespace mpfast
