// Takes an arrival on every clock, and passes on each packet's pixels, realigned past the header, and then a notice.
// It never waits: a packet is admitted only if there is room for its notice, and then there is room for its words.
#pragma once

#include "network/types.hpp"

namespace mpfast {
namespace network {

struct Header {
    Notice notice;
    bool foreign, misaddressed;
};

inline Header read_header(const Arrival& in, const Settings& settings) {
#pragma HLS inline
    const uint32_t number = field<HEADER_PACKET_AT, 32>(in.data);
    const bool two = settings.two_interfaces;
    const uint16_t module = two ? in.socket / 2 : in.socket;
    const uint8_t first = two && in.socket % 2 ? PACKETS / 2 : 0;
    return {{Notice::spoilt, 0, uint8_t(module), uint8_t(first + number), field<HEADER_FRAME_AT, 64>(in.data),
             field<HEADER_BUNCH_ID_AT, 64>(in.data), uint32_t(field<HEADER_DAQ_INFO_AT, 32>(in.data)), {}},
            field<HEADER_DETECTOR_TYPE_AT, 8>(in.data) != DETECTOR_TYPE ||
                field<HEADER_VERSION_AT, 8>(in.data) != HEADER_VERSION,
            module >= settings.modules || number >= uint32_t(two ? PACKETS / 2 : PACKETS)};
}

inline void parser(Stream<Arrival>& arrivals, Stream<Word>& words, Stream<Notice>& notices, Settings settings) {
    constexpr int LAST_BEAT = 2 * PACKET_WORDS;
    constexpr uint64_t WHOLE = UINT64_MAX, TAIL = (uint64_t{1} << HEADER_BITS / 8) - 1;
    Refused refused = {};
    Header header = {};
    Beat previous = 0, first_half = 0;
    int beat = 0;  // stays just past the last, in a packet that is too long
    bool admitted = false, spoilt = false, ticked = false;

    for (bool running = true; running;) {
#pragma HLS pipeline II=1 style=flp
        const Arrival in = arrivals.read();
        const bool room = !notices.full();
        bool announces = false;
        running = !in.stop;
        ticked |= in.tick;

        if (in.valid) {
            if (beat == 0) {
                header = read_header(in, settings);
                admitted = room;
                spoilt = false;
            }
            spoilt |= in.keep != (in.last ? TAIL : WHOLE);

            Beat half = previous >> HEADER_BITS;
            half.range(BEAT_BITS - 1, BEAT_BITS - HEADER_BITS) = in.data.range(HEADER_BITS - 1, 0);
            if (admitted && beat % 2 == 0 && beat > 0) {
                words.write({{Piece(first_half), Piece(first_half >> STRIPE_BITS), Piece(half),
                              Piece(half >> STRIPE_BITS)}});
                ++header.notice.words;
            }
            first_half = half;
            previous = in.data;

            if (in.last) {
                if (spoilt || beat != LAST_BEAT) ++refused.wrong_length;
                else if (header.foreign) ++refused.foreign;
                else if (header.misaddressed) ++refused.misaddressed;
                else if (!admitted) ++refused.no_room;
                else header.notice.kind = Notice::packet;
                announces = header.notice.words > 0;
            }
            beat = in.last ? 0 : smaller(beat + 1, LAST_BEAT + 1);
        } else if (ticked && beat == 0 && room) {  // between packets, so that it cannot take an admitted one's room
            header.notice.kind = Notice::tick;
            announces = true;
            ticked = false;
        }
        header.notice.refused = refused;
        if (announces) notices.write(header.notice);
    }

    if (beat > 0) notices.write(header.notice);  // its words must still leave the buffer
    header.notice.kind = Notice::stop;
    notices.write(header.notice);
}

}  // namespace network
}  // namespace mpfast
