// All that touches every pixel, on AXI4-Stream: each frame's settings and then its planes go in; its key points, their
// patches and its thumbnail come out. docs/reference/cores.md has the contract.
// No output depends on an input in the same clock.
module scan_core import mpfast_pkg::*, keypoints_pkg::*, scan_pkg::*; #(
    parameter int ADAPTIVE  = 1,
    parameter int MAX_WIDTH = 8192
) (
    input logic clk,
    input logic rst,

    input  logic                     s_config_tvalid,
    output logic                     s_config_tready,
    input  logic [    COLUMN_BITS:0] s_config_width,           // 1 to MAX_WIDTH
    input  logic [     ROW_BITS-1:0] s_config_height,          // at least 1
    input  logic [CONTRAST_BITS-1:0] s_config_threshold,
    input  logic [  MARGIN_BITS-1:0] s_config_margin,
    input  logic [   LEVEL_BITS-1:0] s_config_max_valid,
    input  logic [CAPACITY_BITS-1:0] s_config_capacity,
    input  logic                     s_config_use_background,
    input  logic                     s_config_raw,
    input  logic [   SHIFT_BITS-1:0] s_config_thumbnail_shift,

    input  logic                              s_axis_tvalid,
    output logic                              s_axis_tready,
    input  logic [SCAN_PLANES*PLANE_BITS-1:0] s_axis_tdata,   // {factors, pedestals, background, pixels}

    output logic                 m_records_tvalid,
    input  logic                 m_records_tready,
    output logic                 m_records_tlast,
    output logic [         31:0] m_records_tdata,
    output logic [FLAG_BITS-1:0] m_records_tuser,

    output logic                      m_patches_tvalid,
    input  logic                      m_patches_tready,
    output logic                      m_patches_tlast,
    output logic [PATCH_ROW_BITS-1:0] m_patches_tdata,

    output logic                    m_thumbnail_tvalid,
    input  logic                    m_thumbnail_tready,
    output logic                    m_thumbnail_tlast,
    output logic [THUMBNAIL_BITS-1:0] m_thumbnail_tdata
);
  localparam int MAPS_BITS = GAIN_STAGES * PLANE_BITS, LANE_BITS = $clog2(SCAN_LANES);
  localparam int COUNT_BITS = COLUMN_BITS + 1 - LANE_BITS;
  // The search and `gather` meet again, so the one that needs fewer rows has a delay line. Without it they deadlock.
  localparam int SEARCH_DEPTH = ADAPTIVE != 0 ? 32 : SEARCH_DELAY_ROWS * MAX_WIDTH / SCAN_LANES;
  localparam int GATHER_DEPTH = ADAPTIVE != 0 ? GATHER_DELAY_ROWS * MAX_WIDTH / SCAN_LANES : 32;

  // Hold the settings until the frame is binned, and count its beats in.
  logic [COLUMN_BITS:0] width;
  logic [COUNT_BITS-1:0] row_beats;
  logic [ROW_BITS-1:0] height;
  logic [CONTRAST_BITS-1:0] threshold;
  logic [MARGIN_BITS-1:0] margin;
  logic [LEVEL_BITS-1:0] max_valid;
  logic [CAPACITY_BITS-1:0] capacity;
  logic [SHIFT_BITS-1:0] thumbnail_shift;
  logic use_background, raw, busy, starting, taking, search_unset, search_ready, shapes_ready, binned;
  logic search_room, gather_room, ends_row, last_row;
  logic [1:0] unused_none;

  wire start = s_config_tvalid && s_config_tready;
  wire take = s_axis_tvalid && s_axis_tready;
  wire next_row = take && ends_row;

  assign s_config_tready = !busy && shapes_ready;
  assign s_axis_tready   = taking && search_room && gather_room;

  always_ff @(posedge clk) begin
    if (!busy) begin
      {width, height, threshold, margin} <= {s_config_width, s_config_height, s_config_threshold, s_config_margin};
      {max_valid, capacity, thumbnail_shift} <= {s_config_max_valid, s_config_capacity, s_config_thumbnail_shift};
      {use_background, raw} <= {s_config_use_background, s_config_raw};
      row_beats <= COUNT_BITS'((s_config_width + (COLUMN_BITS + 1)'(SCAN_LANES - 1)) >> LANE_BITS);
    end
    starting <= start;
    busy <= start || busy && !binned;
    taking <= starting || taking && !(next_row && last_row);
    search_unset <= start || search_unset && !search_ready;
    if (rst) {starting, busy, taking, search_unset} <= '0;
  end

  countdown #(.BITS(COUNT_BITS)) i_beats (
      .clk, .load(starting || next_row), .count(row_beats), .step(take), .last(ends_row), .none(unused_none[0])
  );
  countdown #(.BITS(ROW_BITS)) i_rows (
      .clk, .load(starting), .count(height), .step(next_row), .last(last_row), .none(unused_none[1])
  );

  // Convert.
  beat_t converted_beat;
  logic [CONVERT_CLOCKS-1:0] converting;
  logic [PLANE_BITS-1:0] converted, late_background, levels, background;
  logic levels_valid, levels_ready, levels_end_row, levels_end_frame;
  logic [1:0] unused_empty;

  keypoints_beats #(.CLOCKS(CONVERT_CLOCKS)) i_tags (
      .clk, .rst, .in_beat({next_row && last_row, next_row, take}), .valid(converting), .out_beat(converted_beat)
  );
  scan_convert i_convert (
      .clk, .enable(converting), .raw, .pixels(s_axis_tdata[0+:PLANE_BITS]),
      .pedestals(s_axis_tdata[2*PLANE_BITS+:MAPS_BITS]), .factors(s_axis_tdata[2*PLANE_BITS+MAPS_BITS+:MAPS_BITS]),
      .levels(converted)
  );
  keypoints_delay #(.WIDTH(PLANE_BITS), .CLOCKS(CONVERT_CLOCKS)) i_background (
      .clk, .in(use_background ? s_axis_tdata[PLANE_BITS+:PLANE_BITS] : '0), .out(late_background)
  );
  scan_queue #(.BITS(2 * PLANE_BITS + 2), .DEPTH(SEARCH_DEPTH)) i_to_search (
      .clk, .rst, .s_valid(converted_beat[VALID]),
      .s_data({converted_beat[FRAME_END], converted_beat[ROW_END], late_background, converted}),
      .room(search_room), .empty(unused_empty[0]),
      .m_valid(levels_valid), .m_ready(levels_ready), .m_data({levels_end_frame, levels_end_row, background, levels})
  );

  // Each beat goes to the search and the thumbnail at once, so the search's least time for a row is the thumbnail's too.
  logic [31:0] found_data;
  logic [FLAG_BITS-1:0] found_flags;
  logic found_valid, found_ready, found_last, search_takes, thumbnail_room;

  assign levels_ready = search_takes && thumbnail_room;
  wire deal = levels_valid && levels_ready;

  keypoints_core #(
      .ADAPTIVE(ADAPTIVE), .BITS(LEVEL_BITS), .LANES(SCAN_LANES), .MAX_WIDTH(MAX_WIDTH), .ROW_MARKS(1)
  ) i_search (
      .clk, .rst, .s_config_tvalid(search_unset), .s_config_tready(search_ready), .s_config_width(width),
      .s_config_height(height), .s_config_threshold(threshold), .s_config_margin(margin),
      .s_config_max_valid(max_valid), .s_config_capacity(capacity),
      .s_axis_tvalid(levels_valid && thumbnail_room), .s_axis_tready(search_takes),
      .s_axis_tlast(levels_end_frame), .s_axis_tdata({background, levels}),
      .m_axis_tvalid(found_valid), .m_axis_tready(found_ready), .m_axis_tlast(found_last), .m_axis_tdata(found_data),
      .m_axis_tuser(found_flags)
  );

  scan_thumbnail #(.MAX_WIDTH(MAX_WIDTH)) i_thumbnail (
      .clk, .rst, .width, .height, .max_valid, .biased(use_background), .shift(thumbnail_shift), .done(binned),
      .room(thumbnail_room), .in_beat({deal && levels_end_frame, deal && levels_end_row, deal}), .levels, .background,
      .m_valid(m_thumbnail_tvalid), .m_ready(m_thumbnail_tready), .m_last(m_thumbnail_tlast), .m_data(m_thumbnail_tdata)
  );

  // Gather.
  logic [COLUMN_BITS:0] late_width;
  logic [ROW_BITS-1:0] late_height;
  logic [PLANE_BITS-1:0] late_levels;
  logic shape_valid, shape_ready, late_valid, late_ready, late_ends_row, late_ends_frame;

  stream_fifo #(.BITS(COLUMN_BITS + 1 + ROW_BITS), .DEPTH(4)) i_shapes (
      .clk, .rst, .s_valid(starting), .s_ready(shapes_ready), .s_data({width, height}),
      .m_valid(shape_valid), .m_ready(shape_ready), .m_data({late_width, late_height})
  );
  scan_queue #(.BITS(PLANE_BITS + 2), .DEPTH(GATHER_DEPTH)) i_to_gather (
      .clk, .rst, .s_valid(converted_beat[VALID]),
      .s_data({converted_beat[FRAME_END], converted_beat[ROW_END], converted}),
      .room(gather_room), .empty(unused_empty[1]),
      .m_valid(late_valid), .m_ready(late_ready), .m_data({late_ends_frame, late_ends_row, late_levels})
  );

  scan_gather #(.MAX_WIDTH(MAX_WIDTH)) i_gather (
      .clk, .rst, .config_valid(shape_valid), .config_ready(shape_ready), .width(late_width), .height(late_height),
      .levels_valid(late_valid), .levels_ready(late_ready), .ends_row(late_ends_row), .ends_frame(late_ends_frame),
      .levels(late_levels),
      .s_valid(found_valid), .s_ready(found_ready), .s_last(found_last), .s_data(found_data), .s_flags(found_flags),
      .m_valid(m_records_tvalid), .m_ready(m_records_tready), .m_last(m_records_tlast), .m_data(m_records_tdata),
      .m_flags(m_records_tuser),
      .patch_valid(m_patches_tvalid), .patch_ready(m_patches_tready), .patch_last(m_patches_tlast),
      .patch_data(m_patches_tdata)
  );
endmodule
