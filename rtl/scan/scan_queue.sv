// A queue behind a pipeline that cannot stall. It withdraws `room` while it still has SLACK places.
module scan_queue #(
    parameter int BITS  = 8,
    parameter int DEPTH = 32,
    parameter int SLACK = 12   // more than the pipeline's clocks, by two
) (
    input  logic            clk,
    input  logic            rst,
    input  logic            s_valid,
    input  logic [BITS-1:0] s_data,
    output logic            room,
    output logic            empty,
    output logic            m_valid,
    input  logic            m_ready,
    output logic [BITS-1:0] m_data
);
  localparam int USED_BITS = $clog2(DEPTH) + 1;

  logic [USED_BITS-1:0] used_q;
  logic unused_ready;

  assign empty = used_q == '0;

  always_ff @(posedge clk) begin
    if (s_valid != (m_valid && m_ready)) used_q <= used_q + {{USED_BITS - 1{!s_valid}}, 1'b1};
    room <= used_q < USED_BITS'(DEPTH - SLACK);
    if (rst) {used_q, room} <= '0;
  end

  stream_fifo #(.BITS(BITS), .DEPTH(DEPTH)) i_fifo (
      .clk, .rst, .s_valid, .s_ready(unused_ready), .s_data, .m_valid, .m_ready, .m_data
  );
endmodule
