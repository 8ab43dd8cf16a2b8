// MP-FAST on AXI4-Stream: each frame's settings and then its pixels go in; its key points, in raster order, and a
// trailer come out. docs/reference/cores.md has the contract. No output depends on an input in the same clock.
module keypoints_core import mpfast_pkg::*, keypoints_pkg::*; #(
    parameter int ADAPTIVE  = 1,    // the rule: 0 for `paper`
    parameter int BITS      = 16,
    parameter int LANES     = 1,    // pixels a clock
    parameter int MAX_WIDTH = 8192,
    parameter bit ROW_MARKS = 0     // a transfer with flags but no tlast follows each row but the last
) (
    input logic clk,
    input logic rst,

    input  logic                     s_config_tvalid,
    output logic                     s_config_tready,
    input  logic [    COLUMN_BITS:0] s_config_width,
    input  logic [     ROW_BITS-1:0] s_config_height,
    input  logic [CONTRAST_BITS-1:0] s_config_threshold,
    input  logic [  MARGIN_BITS-1:0] s_config_margin,
    input  logic [         BITS-1:0] s_config_max_valid,
    input  logic [CAPACITY_BITS-1:0] s_config_capacity,

    input  logic                    s_axis_tvalid,
    output logic                    s_axis_tready,
    input  logic                    s_axis_tlast,
    input  logic [2*LANES*BITS-1:0] s_axis_tdata,   // {background, pixels}, lane 0 lowest

    output logic                 m_axis_tvalid,
    input  logic                 m_axis_tready,
    output logic                 m_axis_tlast,
    output logic [         31:0] m_axis_tdata,   // {column, row}; with tlast, the count
    output logic [FLAG_BITS-1:0] m_axis_tuser
);
  // Icarus 11 has no $error at elaboration. Every tool stops at a module that does not exist, and prints its name.
  if (ADAPTIVE != 0 && ADAPTIVE != 1) begin : g_illegal_rule
    ADAPTIVE_must_be_0_or_1 i_error ();
  end
  if (BITS != 8 && BITS != 16) begin : g_illegal_bits
    BITS_must_be_8_or_16 i_error ();
  end
  if (LANES < 1 || LANES > 64 || (LANES & LANES - 1) != 0) begin : g_illegal_lanes
    LANES_must_be_a_power_of_two_up_to_64 i_error ();
  end
  if (MAX_WIDTH < 256 || MAX_WIDTH > 2 ** COLUMN_BITS || (MAX_WIDTH & MAX_WIDTH - 1) != 0) begin : g_illegal_width
    MAX_WIDTH_must_be_a_power_of_two_from_256_to_8192 i_error ();
  end

  localparam int SLOTS = (LANES + 1) / 2, OUT_LANES = ADAPTIVE != 0 ? 2 * SLOTS : LANES;

  beat_t framed_beat, difference_beat, found_beat;
  logic idle, can_start, received, room, records_room, searched;
  logic [CONTRAST_BITS-1:0] threshold;
  logic [BITS-1:0] max_valid;
  logic [FLAG_BITS-1:0] flags;
  logic [LANES-1:0] in_frame;
  logic [LANES*BITS-1:0] pixels, background;
  logic [LANES*(BITS+2)-1:0] difference;
  logic [OUT_LANES-1:0] key_points;

  wire start = s_config_tvalid && s_config_tready;
  assign s_config_tready = idle && can_start;

  always_ff @(posedge clk) begin
    if (idle) {threshold, max_valid} <= {s_config_threshold, s_config_max_valid};
    {background, pixels} <= s_axis_tdata;
    difference_beat <= rst ? '0 : framed_beat;
  end

  keypoints_framer #(.LANES(LANES), .MAX_WIDTH(MAX_WIDTH)) i_framer (
      .clk, .rst, .idle, .start, .width(s_config_width), .height(s_config_height),
      .tvalid(s_axis_tvalid), .tready(s_axis_tready), .tlast(s_axis_tlast),
      .room, .searched, .beat(framed_beat), .in_frame, .received, .flags
  );
  keypoints_subtract #(.BITS(BITS), .LANES(LANES)) i_subtract (
      .clk, .enable(framed_beat[VALID]), .max_valid, .present(received ? in_frame : '0),
      .pixels, .background, .difference
  );

  if (ADAPTIVE != 0) begin : g_adaptive
    logic [MARGIN_BITS-1:0] margin;

    always_ff @(posedge clk) if (idle) margin <= s_config_margin;

    keypoints_adaptive #(.BITS(BITS), .LANES(LANES), .SLOTS(SLOTS), .MAX_WIDTH(MAX_WIDTH)) i_adaptive (
        .clk, .rst, .threshold, .margin, .in_beat(difference_beat), .difference, .room, .searched,
        .out_room(records_room), .out_beat(found_beat), .key_points
    );
  end else begin : g_paper
    logic [LANES-1:0] difference_in_frame;
    wire [MARGIN_BITS-1:0] unused_margin = s_config_margin;

    always_ff @(posedge clk) difference_in_frame <= in_frame;

    keypoints_paper #(.BITS(BITS), .LANES(LANES), .MAX_WIDTH(MAX_WIDTH)) i_paper (
        .clk, .rst, .threshold, .in_beat(difference_beat), .in_frame(difference_in_frame), .difference,
        .out_beat(found_beat), .key_points
    );
    assign room = records_room;
    assign searched = found_beat[FRAME_END];
  end

  keypoints_records #(.LANES(OUT_LANES), .ROW_MARKS(ROW_MARKS)) i_records (
      .clk, .rst, .can_start, .start, .capacity(s_config_capacity), .framer_flags(flags),
      .in_beat(found_beat), .key_points, .room(records_room),
      .tvalid(m_axis_tvalid), .tready(m_axis_tready), .tlast(m_axis_tlast), .tdata(m_axis_tdata), .tuser(m_axis_tuser)
  );
endmodule
