// Gives the pixels of each descriptor's slot in raster order, with missing packets as MISSING_PIXEL.
module network_reader
  import network_pkg::*;
(
    input logic clk,
    input logic rst,

    input logic [64*RING_STRIPES-1:0] addresses,

    input  logic                       s_valid,
    output logic                       s_ready,
    input  logic [DESCRIPTOR_BITS-1:0] s_descriptor,

    output logic                      m_valid,
    input  logic                      m_ready,
    output logic [16*WORD_PIXELS-1:0] m_data,
    output logic                      m_last,
    output logic                      failed,

    output logic [            RING_STRIPES-1:0] arvalid,
    input  logic [            RING_STRIPES-1:0] arready,
    output logic [         64*RING_STRIPES-1:0] araddr,
    output logic [          8*RING_STRIPES-1:0] arlen,
    input  logic [            RING_STRIPES-1:0] rvalid,
    output logic [            RING_STRIPES-1:0] rready,
    input  logic [STRIPE_BITS*RING_STRIPES-1:0] rdata,
    input  logic [          2*RING_STRIPES-1:0] rresp
);
  localparam int WORD_BITS = $clog2(PACKET_WORDS), WORDS = PACKETS * PACKET_WORDS;
  localparam int COUNT_BITS = 16, SLOT_SHIFT = $clog2(WORDS * STRIPE_BITS / 8);

  typedef enum logic [1:0] {IDLE, START, STREAM, FINISH} state_t;
  state_t state_q;

  logic [RING_STRIPES-1:0] valid, error;
  logic [16*WORD_PIXELS-1:0] pixels;
  logic [PACKETS-1:0] mask_q;
  logic [WORD_BITS-1:0] word_q;
  logic room, last, unused_none;

  wire start = state_q == START;
  wire take = state_q == STREAM && &valid && room;
  wire unused_bits = ^s_descriptor;

  assign s_ready = state_q == FINISH;

  for (genvar n = 0; n < RING_STRIPES; n++) begin : g_stripe
    logic [63:0] address_q;

    always_ff @(posedge clk)
      address_q <= addresses[64*n+:64] + (64'(s_descriptor[DESCRIPTOR_SLOT_AT+:32]) << SLOT_SHIFT);

    axi_reader #(.BITS(STRIPE_BITS), .COUNT_BITS(COUNT_BITS)) i_reader (
        .clk, .rst, .start, .address(address_q), .words(COUNT_BITS'(WORDS)), .passes(16'd1),
        .arvalid(arvalid[n]), .arready(arready[n]), .araddr(araddr[64*n+:64]), .arlen(arlen[8*n+:8]),
        .rvalid(rvalid[n]), .rready(rready[n]), .rdata(rdata[STRIPE_BITS*n+:STRIPE_BITS]), .rresp(rresp[2*n+:2]),
        .m_valid(valid[n]), .m_ready(take), .m_data(pixels[STRIPE_BITS*n+:STRIPE_BITS]), .m_error(error[n])
    );
  end

  countdown #(.BITS(COUNT_BITS)) i_words (
      .clk, .load(start), .count(COUNT_BITS'(WORDS)), .step(take), .last, .none(unused_none)
  );

  always_ff @(posedge clk) begin
    case (state_q)
      IDLE: if (s_valid) state_q <= START;
      START: state_q <= STREAM;
      STREAM: if (take && last) state_q <= FINISH;
      default: state_q <= IDLE;
    endcase
    if (take) word_q <= word_q + 1'b1;
    if (take && &word_q) mask_q <= mask_q >> 1;
    if (start) {word_q, mask_q} <= {WORD_BITS'(0), s_descriptor[DESCRIPTOR_MASK_AT+:PACKETS]};

    // A missing packet's memory may never have been written, and so may fail its check bits.
    failed <= take && mask_q[0] && error != '0;
    if (rst) begin
      state_q <= IDLE;
      failed  <= 1'b0;
    end
  end

  stream_fifo #(.BITS(16 * WORD_PIXELS + 1), .DEPTH(4)) i_output (
      .clk, .rst,
      .s_valid(take), .s_ready(room), .s_data({last, mask_q[0] ? pixels : {WORD_PIXELS{16'(MISSING_PIXEL)}}}),
      .m_valid, .m_ready, .m_data({m_last, m_data})
  );
endmodule
