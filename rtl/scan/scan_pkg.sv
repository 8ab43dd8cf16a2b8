// What the stages of the scan core share. docs/explanation/hardware.md has the block diagram.
// verilator lint_off UNUSEDPARAM
package scan_pkg;
  localparam int LEVEL_BITS = 16, PLANE_BITS = mpfast_pkg::SCAN_LANES * LEVEL_BITS;
  localparam int BEAT_CELLS = mpfast_pkg::SCAN_LANES / mpfast_pkg::CELL_SIDE;
  localparam int THUMBNAIL_BITS = BEAT_CELLS * LEVEL_BITS, PATCH_ROW_BITS = mpfast_pkg::PATCH_COLUMNS * LEVEL_BITS;
  localparam int SHIFT_BITS = $clog2(mpfast_pkg::MAX_THUMBNAIL_SHIFT + 1);
  localparam logic [15:0] NO_LEVEL = 16'(mpfast_pkg::INVALID), TOP_LEVEL = 16'(mpfast_pkg::INVALID - 1);

  localparam int CONVERT_CLOCKS = 6;
endpackage
// verilator lint_on UNUSEDPARAM
