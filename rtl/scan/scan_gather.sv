// Cuts each record's patch from a window of 16 rows, which it moves down by a row at each of the core's row marks.
// Records and trailers pass through, and a trailer only when its frame's patches have left.
module scan_gather import mpfast_pkg::*, keypoints_pkg::*, scan_pkg::*; #(
    parameter int MAX_WIDTH = 8192
) (
    input logic clk,
    input logic rst,

    input  logic                 config_valid,
    output logic                 config_ready,
    input  logic [COLUMN_BITS:0] width,
    input  logic [ ROW_BITS-1:0] height,

    input  logic                  levels_valid,
    output logic                  levels_ready,
    input  logic                  ends_row,
    input  logic                  ends_frame,
    input  logic [PLANE_BITS-1:0] levels,

    input  logic                 s_valid,
    output logic                 s_ready,
    input  logic                 s_last,
    input  logic [         31:0] s_data,
    input  logic [FLAG_BITS-1:0] s_flags,

    output logic                 m_valid,
    input  logic                 m_ready,
    output logic                 m_last,
    output logic [         31:0] m_data,
    output logic [FLAG_BITS-1:0] m_flags,

    output logic                      patch_valid,
    input  logic                      patch_ready,
    output logic                      patch_last,
    output logic [PATCH_ROW_BITS-1:0] patch_data
);
  localparam int LANE_BITS = $clog2(SCAN_LANES), BEAT_BITS = $clog2(MAX_WIDTH / SCAN_LANES);
  localparam int SLOT_WIDTH = $clog2(PATCH_ROWS), PLACE_BITS = COLUMN_BITS + 2;
  localparam int FINE = 8, COARSE_PIXELS = PATCH_COLUMNS + FINE - 1;  // a row is rotated in two steps
  localparam logic [2:0] IDLE = 0, LOAD = 1, LISTEN = 2, CUT = 3, DRAIN = 4;

  logic [2:0] state;
  logic [COLUMN_BITS:0] width_q;
  logic [ROW_BITS-1:0] height_q;
  logic [SLOT_WIDTH-1:0] slot, rows_left;  // those to load or to cut, less one
  logic [BEAT_BITS-1:0] beat;
  logic [ROW_BITS:0] row;  // of the patch's next row. Above and left of the frame, both wrap round.
  logic [PLACE_BITS-1:0] column;
  logic [2:0] cutting, ending;  // by clock
  logic loaded, room, empty;

  wire is_mark = !s_last && s_flags[FLAG_WRITTEN];
  wire load = levels_valid && levels_ready;
  wire take = s_valid && s_ready;
  wire cut = state == CUT && room;

  assign config_ready = state == IDLE && !m_valid;
  assign levels_ready = state == LOAD;
  assign s_ready = state == LISTEN && !m_valid;

  always_ff @(posedge clk) begin
    if (m_ready) m_valid <= 1'b0;
    case (state)
      IDLE: begin
        {width_q, height_q, slot, beat, rows_left} <= {width, height, SLOT_WIDTH'(0), BEAT_BITS'(0), 4'(PATCH_RADIUS)};
        if (config_valid && config_ready) state <= LOAD;
      end
      LOAD:
      if (load) begin
        beat   <= ends_row ? '0 : beat + 1'b1;
        loaded <= ends_frame;
        if (ends_row) {slot, rows_left} <= {slot + 1'b1, rows_left - 1'b1};
        if (ends_frame || ends_row && rows_left == '0) state <= LISTEN;
      end
      LISTEN: begin
        row <= (ROW_BITS + 1)'(s_data[ROW_BITS-1:0]) - (ROW_BITS + 1)'(PATCH_RADIUS);
        column <= PLACE_BITS'(s_data[ROW_BITS+:COLUMN_BITS]) - PLACE_BITS'(PATCH_RADIUS);
        rows_left <= is_mark ? '0 : SLOT_WIDTH'(PATCH_ROWS - 1);
        if (take) begin
          {m_valid, m_last, m_data, m_flags} <= {!is_mark && !s_last, s_last, s_data, s_flags};
          state <= s_last ? DRAIN : !is_mark ? CUT : loaded ? LISTEN : LOAD;
        end
      end
      CUT:
      if (cut) begin
        {row, rows_left} <= {row + 1'b1, rows_left - 1'b1};
        if (rows_left == '0) state <= LISTEN;
      end
      default: if (cutting == '0 && empty) {state, m_valid} <= {IDLE, 1'b1};
    endcase
    cutting <= {cutting[1:0], cut};
    ending  <= {ending[1:0], rows_left == '0};
    if (rst) {state, m_valid, cutting} <= {IDLE, 4'b0};
  end

  // Each half of a beat has a RAM, so any 16 neighbours are read at once. Column n comes out in lane n % SCAN_LANES.
  logic [PLANE_BITS-1:0] around;

  for (genvar half = 0; half < 2; half++) begin : g_half
    wire [BEAT_BITS-1:0] read_beat = column[LANE_BITS+:BEAT_BITS] + BEAT_BITS'(1'(half == 0 && column[LANE_BITS-1]));

    keypoints_ram #(.WIDTH(PATCH_ROW_BITS), .ADDRESS_BITS(SLOT_WIDTH + BEAT_BITS)) i_window (
        .clk, .write(load), .write_address({slot, beat}), .write_data(levels[half*PATCH_ROW_BITS+:PATCH_ROW_BITS]),
        .read(cut), .read_address({row[SLOT_WIDTH-1:0], read_beat}),
        .read_data(around[half*PATCH_ROW_BITS+:PATCH_ROW_BITS])
    );
  end

  logic [PLACE_BITS-1:0] first, to_edge;
  logic [$clog2(FINE)-1:0] fine_offset;
  logic [COARSE_PIXELS*LEVEL_BITS-1:0] coarse;
  logic [PATCH_COLUMNS-1:0] in_frame;
  logic [PATCH_ROW_BITS-1:0] patch_row;
  logic row_in_frame;

  wire [2*PLANE_BITS-1:0] cyclic = {around, around};
  wire unused_first = ^first[PLACE_BITS-2:LANE_BITS];

  always_ff @(posedge clk) begin
    {first, to_edge, row_in_frame} <= {column, PLACE_BITS'(width_q) - column, row < {1'b0, height_q}};
    if (cutting[0]) begin
      for (int step = 0; step < SCAN_LANES / FINE; step++)
        if (first[LANE_BITS-1:3] == 2'(step)) coarse <= cyclic[step*FINE*LEVEL_BITS+:COARSE_PIXELS*LEVEL_BITS];
      fine_offset <= first[2:0];
      for (int n = 0; n < PATCH_COLUMNS; n++)
        in_frame[n] <= row_in_frame && PLACE_BITS'(n) < to_edge && !(first[PLACE_BITS-1] && n + 32'(first[2:0]) < FINE);
    end
    if (cutting[1])
      for (int n = 0; n < PATCH_COLUMNS; n++) begin
        for (int step = 0; step < FINE; step++)
          if (fine_offset == 3'(step)) patch_row[n*16+:16] <= coarse[(n+step)*16+:16];
        if (!in_frame[n]) patch_row[n*16+:16] <= NO_LEVEL;
      end
  end

  scan_queue #(.BITS(PATCH_ROW_BITS + 1), .SLACK(6)) i_queue (
      .clk, .rst, .s_valid(cutting[2]), .s_data({ending[2], patch_row}), .room, .empty,
      .m_valid(patch_valid), .m_ready(patch_ready), .m_data({patch_last, patch_data})
  );
endmodule
