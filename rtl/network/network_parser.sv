// Takes a beat of UDP payload on every clock, and writes its pixels, realigned past the header, into the packet buffer.
// A packet is announced only when it has ended and proved sound; otherwise the next one takes its place.
module network_parser
  import network_pkg::*;
#(
    localparam int MODULE_BITS = $clog2(MAX_MODULES),
    localparam int PACKET_BITS = $clog2(PACKETS),
    localparam int WORD_BITS = $clog2(PACKET_WORDS),
    localparam int BUFFER_BITS = $clog2(BUFFERED_PACKETS)
) (
    input logic clk,
    input logic rst,

    input logic [MODULE_BITS:0] modules,
    input logic                 two_interfaces,

    input logic         s_valid,
    input logic [511:0] s_data,
    input logic [ 63:0] s_keep,
    input logic         s_last,
    input logic [ 15:0] s_socket,

    output logic [                             1:0] write,          // a word's first beat, or its second
    output logic [       BUFFER_BITS+WORD_BITS-1:0] write_address,
    output logic [                           511:0] write_data,
    input  logic [RING_STRIPES*(BUFFER_BITS+1)-1:0] released,       // packets, by each stripe

    output logic                   m_valid,
    output logic [           63:0] m_frame,
    output logic [           63:0] m_bunch_id,
    output logic [           31:0] m_daq_info,
    output logic [MODULE_BITS-1:0] m_module,
    output logic [PACKET_BITS-1:0] m_packet,

    output logic [FATES-1:0] fate
);
  localparam int LAST_BEAT = 2 * PACKET_WORDS;

  logic valid_q, last_q, kept_q;
  logic [511:0] data_q;
  logic [15:0] socket_q;
  logic [511-HEADER_BITS:0] carried_q;
  logic [WORD_BITS:0] beat_q;  // of the pixels, so one behind the payload's
  logic first_q, spoilt_q, foreign_q, misaddressed_q, admitted_q, right_length_q, ended;
  logic [BUFFER_BITS:0] tail_q;
  logic [RING_STRIPES-1:0] room_q;

  wire [31:0] number = data_q[HEADER_PACKET_AT+:32];
  wire [15:0] module_number = two_interfaces ? socket_q >> 1 : socket_q;
  wire ends_pixels = !first_q && beat_q == (WORD_BITS + 1)'(LAST_BEAT - 1);
  wire sound = ended && right_length_q && !foreign_q && !misaddressed_q;

  assign m_valid = sound && admitted_q;

  always_ff @(posedge clk) begin
    {valid_q, last_q, data_q, socket_q} <= {s_valid, s_last, s_data, s_socket};
    kept_q <= &s_keep[HEADER_BITS/8-1:0] && s_keep[63:HEADER_BITS/8] == {(64 - HEADER_BITS / 8) {!s_last}};

    if (valid_q) begin
      carried_q <= data_q[511:HEADER_BITS];
      first_q <= last_q;
      beat_q <= first_q ? '0 : beat_q + 1'b1;
      spoilt_q <= !last_q && (spoilt_q || !kept_q || ends_pixels);
    end
    if (valid_q && first_q) begin
      m_frame <= data_q[HEADER_FRAME_AT+:64];
      m_bunch_id <= data_q[HEADER_BUNCH_ID_AT+:64];
      m_daq_info <= data_q[HEADER_DAQ_INFO_AT+:32];
      m_module <= module_number[MODULE_BITS-1:0];
      m_packet <= {two_interfaces ? socket_q[0] : number[PACKET_BITS-1], number[PACKET_BITS-2:0]};
      foreign_q <= data_q[HEADER_DETECTOR_TYPE_AT+:8] != 8'(DETECTOR_TYPE)
          || data_q[HEADER_VERSION_AT+:8] != 8'(HEADER_VERSION);
      misaddressed_q <= module_number >= 16'(modules) || number[31:PACKET_BITS] != '0
          || two_interfaces && number[PACKET_BITS-1];
      admitted_q <= &room_q;
    end
    ended <= valid_q && last_q;
    right_length_q <= ends_pixels && kept_q && !spoilt_q;

    write <= valid_q && !first_q && admitted_q ? {beat_q[0], !beat_q[0]} : '0;
    write_address <= {tail_q[BUFFER_BITS-1:0], beat_q[WORD_BITS:1]};
    write_data <= {data_q[HEADER_BITS-1:0], carried_q};

    // One place is kept spare, since the next packet may begin before this one is counted.
    if (m_valid) tail_q <= tail_q + 1'b1;
    for (int n = 0; n < RING_STRIPES; n++)
      room_q[n] <= tail_q - released[n*(BUFFER_BITS+1)+:BUFFER_BITS+1] < (BUFFER_BITS + 1)'(BUFFERED_PACKETS - 1);

    fate <= '0;
    fate[FATE_WRONG_LENGTH] <= ended && !right_length_q;
    fate[FATE_FOREIGN] <= ended && right_length_q && foreign_q;
    fate[FATE_MISADDRESSED] <= ended && right_length_q && !foreign_q && misaddressed_q;
    fate[FATE_NO_ROOM] <= sound && !admitted_q;

    if (rst) {valid_q, spoilt_q, ended, tail_q, fate} <= '0;
    if (rst) first_q <= 1'b1;
  end
endmodule
