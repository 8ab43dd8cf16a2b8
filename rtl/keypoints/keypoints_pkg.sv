// What the stages of the key-point core share. docs/explanation/hardware.md has the block diagram.
// verilator lint_off UNUSEDPARAM
package keypoints_pkg;
  // Travels beside the data, and is all zero on an idle clock. No stage can refuse a beat.
  localparam int VALID = 0, ROW_END = 1, FRAME_END = 2, TAG_BITS = 3;
  typedef logic [2:0] beat_t;

  localparam int COLUMN_BITS = 13, ROW_BITS = 16, CAPACITY_BITS = 29;
  localparam int CONTRAST_BITS = $clog2(mpfast_pkg::MAX_CONTRAST + 1);
  localparam int MARGIN_BITS = $clog2(mpfast_pkg::MAX_MARGIN + 1);
  localparam int EXPONENT_BITS = $clog2(CONTRAST_BITS);
  localparam int LOG_BITS = EXPONENT_BITS + mpfast_pkg::LOG_FRACTION_BITS;
  localparam int NOISE_BITS = EXPONENT_BITS + mpfast_pkg::NOISE_FRACTION_BITS;
  localparam int BAND_ROW_BITS = $clog2(mpfast_pkg::TILE_ROWS);
  localparam int SLOT_BITS = 1 + CONTRAST_BITS;  // {it is the second, its contrast} of two pixels' one summit

  // Under either rule, a row's key points depend on this many rows below it.
  localparam int FLUSH_ROWS = mpfast_pkg::REACH + 1;
  // Shorter rows are padded, so that a line buffer's word is written before the next row reads it.
  localparam int MIN_BEATS = 4;
  // A queue stops the framer with this many places free: more than the beats that can be on their way to it.
  localparam int SLACK = 96;

  localparam int CONTRAST_CLOCKS = 5, SUMMIT_CLOCKS = 2, LIMIT_CLOCKS = 4;
  localparam int LOGARITHM_CLOCKS = 2, MEAN_CLOCKS = 7;
endpackage
// verilator lint_on UNUSEDPARAM
