// The frame's cells, a word for each beat of every fourth row, and then a word of {steps, step logarithms}.
// A row must take at least MIN_BEATS clocks. The settings stay as they are until `done`.
module scan_thumbnail import mpfast_pkg::*, keypoints_pkg::*, scan_pkg::*; #(
    parameter int MAX_WIDTH = 8192
) (
    input  logic                  clk,
    input  logic                  rst,
    input  logic [ COLUMN_BITS:0] width,
    input  logic [  ROW_BITS-1:0] height,
    input  logic [LEVEL_BITS-1:0] max_valid,
    input  logic                  biased,
    input  logic [SHIFT_BITS-1:0] shift,
    output logic                  done,

    output logic                  room,
    input  beat_t                 in_beat,
    input  logic [PLANE_BITS-1:0] levels,
    input  logic [PLANE_BITS-1:0] background,

    output logic                    m_valid,
    input  logic                    m_ready,
    output logic                    m_last,
    output logic [THUMBNAIL_BITS-1:0] m_data
);
  localparam int LANES = SCAN_LANES, LANE_BITS = $clog2(LANES), BEAT_BITS = $clog2(MAX_WIDTH / LANES);
  localparam int SIGNED = LEVEL_BITS + 2, HALF = LEVEL_BITS + 2, SUM = HALF + 1;
  localparam int STEPS_BITS = ROW_BITS + COLUMN_BITS - $clog2(TILE_ROWS) + 1;
  localparam int QUEUED = BEAT_BITS < 5 ? 64 : 2 << BEAT_BITS;
  // The clocks after `in_beat` at which the levels, the pairs, the halves of cells and a beat's steps stand.
  localparam int LEVELS = 3, PAIRS = 4, HALVES = 6, STEPS = PAIRS + 1 + LOGARITHM_CLOCKS + LANE_BITS;

  // verilator lint_off UNUSEDSIGNAL
  beat_t late_beat;
  logic [STEPS-1:0] valid;
  logic [STEPS:0] samples, ends_cells;  // by clock
  logic [HALVES:0] starts_cells;
  // verilator lint_on UNUSEDSIGNAL
  logic [BEAT_BITS-1:0] beat, beat_at_read, beat_at_write, cell_at_read, cell_at_write;
  logic [ROW_BITS-1:0] row;

  keypoints_beats #(.CLOCKS(STEPS)) i_beats (.clk, .rst, .in_beat, .valid, .out_beat(late_beat));
  keypoints_position #(.COLUMN_WIDTH(BEAT_BITS), .ROW_WIDTH(ROW_BITS)) i_position (
      .clk, .rst, .beat(in_beat), .column(beat), .row
  );
  keypoints_delay #(.WIDTH(BEAT_BITS), .CLOCKS(LEVELS - 1)) i_read (.clk, .in(beat), .out(beat_at_read));
  keypoints_delay #(.WIDTH(BEAT_BITS), .CLOCKS(HALVES - LEVELS - 1)) i_cell (
      .clk, .in(beat_at_write), .out(cell_at_read)
  );

  always_ff @(posedge clk) begin
    {beat_at_write, cell_at_write} <= {beat_at_read, cell_at_read};
    samples <= {samples[STEPS-1:1], in_beat[VALID] && row[BAND_ROW_BITS-1:0] == 1, 1'b0};
    starts_cells <= {starts_cells[HALVES-1:1], in_beat[VALID] && row[1:0] == 1, 1'b0};
    ends_cells <= {ends_cells[STEPS-1:1], in_beat[VALID] && row[1:0] == 3, 1'b0};
    if (rst) {samples, ends_cells} <= '0;
  end

  // Levels after the background. Those that belong to no whole cell are invalid.
  logic [LANES*SIGNED-1:0] difference, raised;
  logic [LANES-1:0] known;
  logic [BEAT_CELLS-1:0] whole;
  logic [LEVEL_BITS-1:0] greatest;
  logic [PLANE_BITS-1:0] below, above;

  keypoints_subtract #(.BITS(LEVEL_BITS), .LANES(LANES)) i_subtract (
      .clk, .enable(valid[0]), .max_valid(greatest), .present({LANES{1'b1}}), .pixels(levels), .background, .difference
  );

  function automatic logic [LEVEL_BITS-1:0] clip(logic [SIGNED-1:0] value);
    if (value[SIGNED-1]) return '0;
    return value[LEVEL_BITS] || &value[LEVEL_BITS-1:0] ? TOP_LEVEL : value[LEVEL_BITS-1:0];
  endfunction

  always_ff @(posedge clk) begin
    greatest <= &max_valid ? TOP_LEVEL : max_valid;
    for (int n = 0; n < BEAT_CELLS; n++)
      whole[n] <= row[ROW_BITS-1:2] < height[ROW_BITS-1:2]
          && (COLUMN_BITS - 1)'({beat, $clog2(BEAT_CELLS)'(n)}) < width[COLUMN_BITS:2];
    if (valid[1])
      for (int lane = 0; lane < LANES; lane++) begin
        raised[lane*SIGNED+:SIGNED] <= {difference[lane*SIGNED+LEVEL_BITS], difference[lane*SIGNED+:SIGNED-1]}
            + (biased ? SIGNED'(DIFFERENCE_BIAS) : '0);
        known[lane] <= difference[lane*SIGNED+SIGNED-1] && whole[lane/CELL_SIDE];
      end
    if (valid[2])
      for (int lane = 0; lane < LANES; lane++)
        below[lane*16+:16] <= known[lane] ? clip(raised[lane*SIGNED+:SIGNED]) : NO_LEVEL;
  end
  wire unused_width = ^{width[1:0], height[1:0]};

  keypoints_ram #(.WIDTH(PLANE_BITS), .ADDRESS_BITS(BEAT_BITS)) i_line (
      .clk, .write(valid[LEVELS]), .write_address(beat_at_write), .write_data(below),
      .read(1'b1), .read_address(beat_at_read), .read_data(above)
  );

  // Diagonal pairs, which are meant only on odd rows.
  logic [PLANE_BITS-1:0] lower, higher, steps;

  function automatic logic [2*LEVEL_BITS-1:0] order(logic [LEVEL_BITS-1:0] a, logic [LEVEL_BITS-1:0] b);
    return a < b ? {b, a} : {a, b};
  endfunction

  always_ff @(posedge clk) begin
    if (starts_cells[LEVELS] || ends_cells[LEVELS])
      for (int lane = 0; lane < LANES; lane++)
        {higher[lane*16+:16], lower[lane*16+:16]} <= order(above[lane*16+:16], below[(lane^1)*16+:16]);
    if (samples[PAIRS])
      for (int lane = 0; lane < LANES; lane++)
        steps[lane*16+:16] <= &higher[lane*16+:16] ? '0 : higher[lane*16+:16] - lower[lane*16+:16];
  end

  // Cells. The upper half of each, {invalid, sum}, waits two rows for the lower.
  logic [BEAT_CELLS*(HALF+1)-1:0] halves, upper_halves;
  logic [THUMBNAIL_BITS-1:0] cells;

  keypoints_ram #(.WIDTH(BEAT_CELLS * (HALF + 1)), .ADDRESS_BITS(BEAT_BITS)) i_halves (
      .clk, .write(starts_cells[HALVES]), .write_address(cell_at_write), .write_data(halves),
      .read(1'b1), .read_address(cell_at_read), .read_data(upper_halves)
  );

  for (genvar n = 0; n < BEAT_CELLS; n++) begin : g_cell
    logic [HALF-1:0] half;
    logic [SUM-1:0] sum, shifted;
    logic [3:0] invalid;  // by clock
    logic [LEVEL_BITS-1:0] result;

    wire [CELL_SIDE*LEVEL_BITS-1:0] terms = lower[n*CELL_SIDE*LEVEL_BITS+:CELL_SIDE*LEVEL_BITS];
    wire [HALF:0] upper = upper_halves[n*(HALF+1)+:HALF+1];

    keypoints_sum #(.WIDTH(LEVEL_BITS), .LEVELS(HALVES - PAIRS)) i_half (.clk, .terms, .sum(half));

    always_ff @(posedge clk) begin
      invalid[1:0] <= {invalid[0], &terms[0+:16] || &terms[16+:16] || &terms[32+:16] || &terms[48+:16]};
      invalid[3:2] <= {invalid[2], invalid[1] || upper[HALF]};
      sum <= SUM'(half) + SUM'(upper[HALF-1:0]);
      shifted <= sum >> shift;
      result <= invalid[3] ? NO_LEVEL : shifted > SUM'(TOP_LEVEL) ? TOP_LEVEL : shifted[LEVEL_BITS-1:0];
    end
    assign halves[n*(HALF+1)+:HALF+1] = {invalid[1], half};
    assign cells[n*LEVEL_BITS+:LEVEL_BITS] = result;
  end

  // Roughness.
  logic [LANES*LOG_BITS-1:0] logarithm;
  logic [LANES-1:0] nonzero;
  logic [LOG_BITS+LANE_BITS-1:0] beat_total;
  logic [LANE_BITS:0] beat_count;
  logic [LOG_BITS+STEPS_BITS-1:0] total;
  logic [STEPS_BITS-1:0] count;
  logic unused_empty;

  keypoints_logarithm #(.LANES(LANES)) i_logarithm (
      .clk, .enable(samples[PAIRS+1+:LOGARITHM_CLOCKS]), .magnitude(steps), .logarithm, .nonzero
  );
  keypoints_sum #(.WIDTH(LOG_BITS), .LEVELS(LANE_BITS)) i_total (.clk, .terms(logarithm), .sum(beat_total));
  keypoints_sum #(.WIDTH(1), .LEVELS(LANE_BITS)) i_count (.clk, .terms(nonzero), .sum(beat_count));

  always_ff @(posedge clk) begin
    if (samples[STEPS]) begin
      total <= total + (LOG_BITS + STEPS_BITS)'(beat_total);
      count <= count + STEPS_BITS'(beat_count);
    end
    done <= late_beat[FRAME_END] && !rst;
    if (rst || done) {total, count} <= '0;
  end

  // It takes at least two rows of cells, so a memory that keeps up on average never holds the pixels back.
  scan_queue #(.BITS(THUMBNAIL_BITS + 1), .DEPTH(QUEUED), .SLACK(STEPS + 4)) i_queue (
      .clk, .rst, .s_valid(ends_cells[HALVES+3] || done), .s_data({done, done ? {64'(count), 64'(total)} : cells}),
      .room, .empty(unused_empty), .m_valid, .m_ready, .m_data({m_last, m_data})
  );
endmodule
