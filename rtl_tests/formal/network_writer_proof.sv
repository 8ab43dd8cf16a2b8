// The ring's writer, at its real widths: whatever it is ordered to do, each burst lies inside the ring and within 4 KB.
// Nothing is assumed of the memory.
module network_writer_proof
  import network_pkg::*;
#(
    localparam int PLACE_BITS = $clog2(MAX_MODULES) + MAX_FRAME_BITS + $clog2(PACKETS)
) (
    input logic clk, rst, write, order_valid, order_keep, awready, wready, bvalid,
    input logic [63:0] new_address,
    input logic [PLACE_BITS:0] new_places,
    input logic [$clog2(BUFFERED_PACKETS*PACKET_WORDS)-1:0] write_address,
    input logic [STRIPE_BITS-1:0] write_data,
    input logic [PLACE_BITS-1:0] order_place,
    input logic [1:0] bresp
);
  localparam int WORD_BYTES = STRIPE_BITS / 8;

  logic [63:0] address, awaddr;
  logic [PLACE_BITS:0] places;
  logic [7:0] awlen;
  logic [STRIPE_BITS-1:0] wdata;
  logic awvalid, wvalid, wlast, powered_q = 1'b0;

  wire [64:0] ring_end = 65'(address) + 65'(places) * PACKET_WORDS * WORD_BYTES;
  wire [64:0] burst_end = 65'(awaddr) + (65'(awlen) + 1) * WORD_BYTES;

  network_writer dut (.*, .released(), .answered(), .failed());
  stream_rules #(72) i_aw (.clk, .rst, .valid(awvalid), .ready(awready), .data({awaddr, awlen}));
  stream_rules #(STRIPE_BITS + 1) i_w (.clk, .rst, .valid(wvalid), .ready(wready), .data({wdata, wlast}));

  always_ff @(posedge clk) begin
    powered_q <= 1'b1;
    assume (powered_q || rst);
    if (rst) {address, places} <= {new_address, new_places};
    assume (address[11:0] == 0 && !ring_end[64]);

    if (!rst && awvalid) begin
      inside_ring : assert (awaddr >= address && burst_end <= ring_end);
      within_4_kb : assert (burst_end - {awaddr[63:12], 12'd0} <= 4096);
      burst_ends_the_ring : cover (burst_end == ring_end);
    end
  end
endmodule
