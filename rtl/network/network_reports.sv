// Writes the kernel's state to memory, over and over. A closed module goes into the log that follows the state, and is
// counted there only once memory has answered.
module network_reports
  import network_pkg::*;
(
    input  logic        clk,
    input  logic        rst,
    input  logic        start,
    input  logic [63:0] address,
    input  logic        ending,   // the next state is the last
    output logic        done,
    output logic        failed,

    input logic [64*FATES-1:0] counts,
    input logic [        15:0] finished,
    input logic [         7:0] flags,
    input logic                drained,

    input  logic                       s_valid,
    output logic                       s_ready,
    input  logic [DESCRIPTOR_BITS-1:0] s_descriptor,

    output logic                    awvalid,
    input  logic                    awready,
    output logic [            63:0] awaddr,
    output logic                    wvalid,
    input  logic                    wready,
    output logic [MAILBOX_BITS-1:0] wdata,
    input  logic                    bvalid,
    input  logic [             1:0] bresp
);
  localparam int BYTE_BITS = $clog2(MAILBOX_BITS / 8), LOG_BITS = $clog2(LOGGED_MODULES);

  logic [STATE_BITS-1:0] state;
  logic [31:0] closed_q;
  logic [LOG_BITS:0] entry_q;
  logic choosing_q, loading_q, logging_q, last_q;

  wire unused_bits = ^{address[BYTE_BITS-1:0], bresp[0]};

  assign state[STATE_COUNTS_AT+:64*FATES] = counts;
  assign state[STATE_CLOSED_AT+:32] = closed_q;
  assign state[STATE_FINISHED_AT+:16] = finished;
  assign state[STATE_FLAGS_AT+:8] = flags;
  assign state[STATE_DRAINED_AT+:8] = 8'(drained);
  assign s_ready = loading_q && logging_q;

  always_ff @(posedge clk) begin
    {choosing_q, loading_q, done} <= {start || bvalid && !last_q, choosing_q, bvalid && last_q};
    if (choosing_q) logging_q <= s_valid && !logging_q;
    entry_q <= {1'b0, closed_q[LOG_BITS-1:0]} + 1'b1;

    if (awready) awvalid <= 1'b0;
    if (wready) wvalid <= 1'b0;
    if (loading_q) begin
      {awvalid, wvalid, last_q} <= {2'b11, ending && !logging_q};
      awaddr <= {address[63:BYTE_BITS] + (logging_q ? (64 - BYTE_BITS)'(entry_q) : '0), BYTE_BITS'(0)};
      wdata <= logging_q ? MAILBOX_BITS'(s_descriptor) : state;
    end
    if (bvalid && logging_q) closed_q <= closed_q + 1'b1;
    if (bvalid && bresp[1]) failed <= 1'b1;
    if (rst) {choosing_q, loading_q, logging_q, done, failed, awvalid, wvalid, closed_q} <= '0;
  end
endmodule
