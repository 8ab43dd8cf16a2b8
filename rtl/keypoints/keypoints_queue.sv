// Queues the beats that have key points or end a frame (with ROW_MARKS, a row), each with its position. The rest are
// dropped here.
module keypoints_queue import keypoints_pkg::*; #(
    parameter int LANES     = 1,
    parameter bit ROW_MARKS = 0
) (
    input  logic                            clk,
    input  logic                            rst,
    input  beat_t                           in_beat,
    input  logic [               LANES-1:0] in_key_points,
    output logic                            room,
    output logic                            out_valid,
    input  logic                            out_ready,
    output logic                            out_last,       // it ends a frame, or a marked row
    output logic                            out_mark,       // with `out_last`: the latter
    output logic [COLUMN_BITS+ROW_BITS-1:0] out_position,   // {column, row} of lane 0
    output logic [               LANES-1:0] out_key_points
);
  localparam int ADDRESS_BITS = 9, ENTRY = 1 + COLUMN_BITS + ROW_BITS + LANES + (ROW_MARKS ? 1 : 0);

  logic [COLUMN_BITS-1:0] column;
  logic [ROW_BITS-1:0] row;
  logic [ADDRESS_BITS-1:0] head, tail, used;
  logic [ENTRY-1:0] entry, stored;
  logic write, fetched;

  wire last = ROW_MARKS ? in_beat[ROW_END] : in_beat[FRAME_END];
  wire advance = !out_valid || out_ready;
  wire read = advance || !fetched;

  keypoints_position #(.STEP(LANES), .COLUMN_WIDTH(COLUMN_BITS), .ROW_WIDTH(ROW_BITS)) i_position (
      .clk, .rst, .beat(in_beat), .column, .row
  );
  keypoints_ram #(.WIDTH(ENTRY), .ADDRESS_BITS(ADDRESS_BITS)) i_entries (
      .clk, .write, .write_address(head), .write_data(entry), .read, .read_address(tail), .read_data(stored)
  );

  always_ff @(posedge clk) begin
    entry <= ENTRY'({!in_beat[FRAME_END], last, column, row, in_key_points});
    write <= last || in_beat[VALID] && in_key_points != 0;
    if (write) head <= head + 1'b1;

    if (read) fetched <= tail != head;
    if (read && tail != head) tail <= tail + 1'b1;
    if (advance) out_valid <= fetched;
    if (advance) {out_mark, out_last, out_position, out_key_points} <= (2 + COLUMN_BITS + ROW_BITS + LANES)'(stored);

    used <= head - tail;
    room <= used < ADDRESS_BITS'(2 ** ADDRESS_BITS - SLACK);
    if (rst) {write, head, tail, fetched, out_valid, used} <= '0;
  end
endmodule
