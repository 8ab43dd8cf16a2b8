// One stripe of the packet buffer, and its way to memory. Each packet in turn is written as one burst, or discarded.
// Nothing is written outside the ring, whatever the orders say.
module network_writer
  import network_pkg::*;
#(
    localparam int WORD_BITS = $clog2(PACKET_WORDS),
    localparam int BUFFER_BITS = $clog2(BUFFERED_PACKETS),
    localparam int PLACE_BITS = $clog2(MAX_MODULES) + MAX_FRAME_BITS + $clog2(PACKETS)
) (
    input logic clk,
    input logic rst,

    input logic [        63:0] address,  // a multiple of 4 KB
    input logic [PLACE_BITS:0] places,   // for packets

    input  logic                             write,
    input  logic [BUFFER_BITS+WORD_BITS-1:0] write_address,
    input  logic [          STRIPE_BITS-1:0] write_data,
    output logic [            BUFFER_BITS:0] released,       // packets that have left the buffer

    input  logic                  order_valid,  // at most once for each packet in the buffer
    input  logic                  order_keep,
    input  logic [PLACE_BITS-1:0] order_place,
    output logic [          15:0] answered,     // bursts
    output logic                  failed,

    output logic                   awvalid,
    input  logic                   awready,
    output logic [           63:0] awaddr,
    output logic [            7:0] awlen,
    output logic                   wvalid,
    input  logic                   wready,
    output logic [STRIPE_BITS-1:0] wdata,
    output logic                   wlast,
    input  logic                   bvalid,
    input  logic [            1:0] bresp
);
  localparam int BURST_BITS = WORD_BITS + $clog2(STRIPE_BITS / 8);

  logic [STRIPE_BITS-1:0] buffer[BUFFERED_PACKETS*PACKET_WORDS];
  logic [WORD_BITS-1:0] word_q;
  logic [PLACE_BITS-1:0] place;
  logic ordered, keep, sending_q, unused_room;

  wire ready = !awvalid && !sending_q;
  wire writes = keep && {1'b0, place} < places;
  wire fetch = sending_q && (!wvalid || wready);
  wire unused_bits = ^{address[BURST_BITS-1:0], bresp[0]};

  assign awlen = 8'(PACKET_WORDS - 1);

  stream_fifo #(.BITS(PLACE_BITS + 1), .DEPTH(BUFFERED_PACKETS)) i_orders (
      .clk, .rst,
      .s_valid(order_valid), .s_ready(unused_room), .s_data({order_keep, order_place}),
      .m_valid(ordered), .m_ready(ready), .m_data({keep, place})
  );

  always_ff @(posedge clk) begin
    if (write) buffer[write_address] <= write_data;
    if (fetch) wdata <= buffer[{released[BUFFER_BITS-1:0], word_q}];
  end

  always_ff @(posedge clk) begin
    if (awready) awvalid <= 1'b0;
    if (ready) awaddr <= {address[63:BURST_BITS] + (64 - BURST_BITS)'(place), BURST_BITS'(0)};
    if (ready && ordered) {awvalid, sending_q} <= {2{writes}};

    if (!wvalid || wready) {wvalid, wlast} <= {sending_q, &word_q};
    if (fetch) word_q <= word_q + 1'b1;
    if (fetch && &word_q) sending_q <= 1'b0;
    if (fetch && &word_q || ready && ordered && !writes) released <= released + 1'b1;

    if (bvalid) answered <= answered + 1'b1;
    failed <= bvalid && bresp[1];
    if (rst) {awvalid, wvalid, sending_q, word_q, released, answered, failed} <= '0;
  end
endmodule
