// Splits a mask into PARTS and passes on those that are not empty, lowest first, one a clock, each with its own
// column. A mask with `in_last` is followed by an empty one with `out_last`, which bears its `in_mark`.
module keypoints_unpack import keypoints_pkg::*; #(
    parameter int PARTS = 1,
    parameter int PART  = 1   // lanes
) (
    input  logic                            clk,
    input  logic                            rst,
    input  logic                            in_valid,
    output logic                            in_ready,
    input  logic                            in_last,
    input  logic                            in_mark,
    input  logic [COLUMN_BITS+ROW_BITS-1:0] in_position,
    input  logic [          PARTS*PART-1:0] in_key_points,
    output logic                            out_valid,
    input  logic                            out_ready,
    output logic                            out_last,
    output logic                            out_mark,
    output logic [COLUMN_BITS+ROW_BITS-1:0] out_position,
    output logic [                PART-1:0] out_key_points
);
  localparam int POSITION = COLUMN_BITS + ROW_BITS;

  logic [PARTS:0] pending, lowest;  // the top bit is the end
  logic [PARTS*PART-1:0] key_points;
  logic [POSITION-1:0] position;
  logic mark;

  wire advance = !out_valid || out_ready;

  assign lowest[0] = pending[0];
  for (genvar n = 1; n <= PARTS; n++) begin : g_lowest
    assign lowest[n] = pending[n] && pending[n-1:0] == 0;
  end

  // {offset, key points} of the part that `chosen` names.
  function automatic logic [POSITION+PART-1:0] select(logic [PARTS-1:0] chosen, logic [PARTS*PART-1:0] all);
    select = '0;
    for (int n = 0; n < PARTS; n++)
      select |= {COLUMN_BITS'(n * PART), ROW_BITS'(0), all[n*PART+:PART]} & {(POSITION + PART){chosen[n]}};
  endfunction

  always_ff @(posedge clk) begin
    if (in_ready) begin
      {position, key_points, pending[PARTS], mark} <= {in_position, in_key_points, in_last, in_mark};
      for (int n = 0; n < PARTS; n++) pending[n] <= in_key_points[n*PART+:PART] != 0;
      in_ready <= !in_valid;
    end else if (advance) begin
      pending  <= pending & ~lowest;
      in_ready <= pending == lowest;
    end

    if (advance) begin
      out_valid <= !in_ready;
      {out_last, out_mark} <= {lowest[PARTS], mark};
      {out_position, out_key_points} <= {position, PART'(0)} | select(lowest[PARTS-1:0], key_points);
    end
    if (rst) {in_ready, out_valid} <= 2'b10;
  end
endmodule
