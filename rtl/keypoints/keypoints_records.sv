// Turns masks of key points into at most `capacity` records, then a trailer with the true count and the flags.
// It may still be at work on one frame when the framer starts the next.
module keypoints_records import mpfast_pkg::*, keypoints_pkg::*; #(
    parameter int LANES     = 1,
    parameter bit ROW_MARKS = 0
) (
    input  logic                     clk,
    input  logic                     rst,
    output logic                     can_start,
    input  logic                     start,
    input  logic [CAPACITY_BITS-1:0] capacity,
    input  logic [    FLAG_BITS-1:0] framer_flags,
    input  beat_t                    in_beat,
    input  logic [        LANES-1:0] key_points,
    output logic                     room,
    output logic                     tvalid,
    input  logic                     tready,
    output logic                     tlast,
    output logic [             31:0] tdata,
    output logic [    FLAG_BITS-1:0] tuser
);
  // Finding the next of 64 lanes in two steps of eight keeps the logic shallow.
  localparam int GROUP = LANES < 8 ? LANES : 8, POSITION = COLUMN_BITS + ROW_BITS;

  logic beat_valid, beat_ready, beat_last, group_valid, group_ready, group_last, valid, ready, last, unused_key_point;
  logic beat_mark, group_mark, mark;
  logic [POSITION-1:0] beat_position, group_position, position;
  logic [LANES-1:0] beat_key_points;
  logic [GROUP-1:0] group_key_points;

  keypoints_queue #(.LANES(LANES), .ROW_MARKS(ROW_MARKS)) i_queue (
      .clk, .rst, .in_beat, .in_key_points(key_points), .room, .out_valid(beat_valid), .out_ready(beat_ready),
      .out_last(beat_last), .out_mark(beat_mark), .out_position(beat_position), .out_key_points(beat_key_points)
  );
  keypoints_unpack #(.PARTS(LANES / GROUP), .PART(GROUP)) i_groups (
      .clk, .rst, .in_valid(beat_valid), .in_ready(beat_ready), .in_last(beat_last), .in_position(beat_position),
      .in_key_points(beat_key_points), .out_valid(group_valid), .out_ready(group_ready), .out_last(group_last),
      .out_position(group_position), .in_mark(beat_mark), .out_mark(group_mark), .out_key_points(group_key_points)
  );
  keypoints_unpack #(.PARTS(GROUP), .PART(1)) i_lanes (
      .clk, .rst, .in_valid(group_valid), .in_ready(group_ready), .in_last(group_last), .in_position(group_position),
      .in_key_points(group_key_points), .out_valid(valid), .out_ready(ready), .out_last(last),
      .out_position(position), .in_mark(group_mark), .out_mark(mark), .out_key_points(unused_key_point)
  );

  logic busy, full, overflow;
  logic [CAPACITY_BITS-1:0] next_capacity, space, count;
  logic [FLAG_BITS-1:0] flags;

  wire is_mark = ROW_MARKS && last && mark;
  assign ready = busy && (!tvalid || tready);

  always_ff @(posedge clk) begin
    // While no later frame has started, the framer's flags are this frame's.
    if (can_start || !busy) flags <= framer_flags;
    if (can_start) next_capacity <= capacity;
    can_start <= can_start ? !start : !busy;

    if (!busy) begin
      busy <= !can_start;
      space <= next_capacity;
      full <= next_capacity == 0;
      {count, overflow} <= '0;
    end else if (valid && ready && !is_mark) begin
      busy <= !last;
      space <= space - 1'b1;
      full <= full || space == 1;
      count <= count + 1'b1;
      overflow <= full;
    end

    if (!tvalid || tready) begin
      tvalid <= busy && valid && (last || !full);
      tlast <= last && !is_mark;
      tdata <= last ? 32'(count) : 32'(position);
      tuser <= last ? flags | FLAG_BITS'(1) << FLAG_WRITTEN | FLAG_BITS'(overflow) << FLAG_OVERFLOW : '0;
    end
    if (rst) {can_start, busy, tvalid} <= 3'b100;
  end
endmodule
