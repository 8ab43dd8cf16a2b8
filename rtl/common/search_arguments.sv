// Checks a searching kernel's arguments, and sizes its frames. The arguments stay as they are from `start` on.
module search_arguments #(
    parameter int BITS = 16,
    parameter int WORD_PIXELS = 64,
    parameter int MAX_WIDTH = 8192
) (
    input logic clk,
    input logic rst,
    input logic start,
    input logic [31:0] width, height, frames, threshold, margin, max_valid, use_background, capacity,
    input logic others_legal,

    output logic checked,  // for one clock, from which the last two hold
    output logic launch,   // a clock later, if legal
    output logic legal,
    output logic [$clog2(MAX_WIDTH/WORD_PIXELS+1)+15:0] frame_words
);
  localparam int ROW_BITS = $clog2(MAX_WIDTH / WORD_PIXELS + 1), COUNT_BITS = ROW_BITS + 16;

  logic [8:0] in_range_q;
  logic [1:0] starting_q;
  logic [ROW_BITS-1:0] row_words_q;
  logic [COUNT_BITS-1:0] product_q;

  always_ff @(posedge clk) begin
    in_range_q <= {
      width != '0 && width <= MAX_WIDTH,
      height[15:0] != '0 && height[31:16] == '0,
      frames != '0 && frames <= mpfast_pkg::MAX_FRAMES,
      threshold[31:16] == '0,
      margin <= mpfast_pkg::MAX_MARGIN,
      max_valid[31:BITS] == '0,
      use_background[31:1] == '0,
      !capacity[0] && capacity <= mpfast_pkg::MAX_CAPACITY,
      others_legal
    };
    legal <= &in_range_q;
    row_words_q <= ROW_BITS'((width[13:0] + 14'(WORD_PIXELS - 1)) >> $clog2(WORD_PIXELS));
    product_q <= COUNT_BITS'(row_words_q) * COUNT_BITS'(height[15:0]);
    frame_words <= product_q;
    {checked, starting_q} <= {starting_q, start};
    launch <= checked && legal;
    if (rst) {checked, starting_q, launch} <= '0;
  end
  wire unused_bits = ^{threshold[15:0], max_valid[BITS-1:0], use_background[0]};
endmodule
