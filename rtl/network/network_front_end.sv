// UDP payloads of JUNGFRAU modules go into a ring in card memory, and whole modules come out of it on request.
// It never stalls its input, and counts each packet under one fate. docs/reference/network-kernel.md has the contract.
module network_front_end
  import network_pkg::*;
#(
    localparam int MODULE_BITS = $clog2(MAX_MODULES)
) (
    input logic clk,
    input logic rst,

    // These four may change only in reset.
    input logic [      MODULE_BITS:0] modules,
    input logic                       two_interfaces,
    input logic [                3:0] frame_bits,
    input logic [64*RING_STRIPES-1:0] addresses,
    input logic                       tick,

    input  logic         s_axis_tvalid,
    output logic         s_axis_tready,
    input  logic [511:0] s_axis_tdata,
    input  logic [ 63:0] s_axis_tkeep,
    input  logic         s_axis_tlast,
    input  logic [ 15:0] s_axis_tdest,

    output logic                       m_module_tvalid,
    input  logic                       m_module_tready,
    output logic [DESCRIPTOR_BITS-1:0] m_module_tdata,

    input  logic                       s_module_tvalid,
    output logic                       s_module_tready,
    input  logic [DESCRIPTOR_BITS-1:0] s_module_tdata,

    output logic                      m_axis_tvalid,
    input  logic                      m_axis_tready,
    output logic [16*WORD_PIXELS-1:0] m_axis_tdata,
    output logic                      m_axis_tlast,

    output logic [64*FATES-1:0] counts,
    output logic                quiet,      // no packet waits, no frame is open and no descriptor is queued
    output logic                bus_error,

    output logic [              RING_STRIPES-1:0] ring_awvalid,
    input  logic [              RING_STRIPES-1:0] ring_awready,
    output logic [           64*RING_STRIPES-1:0] ring_awaddr,
    output logic [            8*RING_STRIPES-1:0] ring_awlen,
    output logic [              RING_STRIPES-1:0] ring_wvalid,
    input  logic [              RING_STRIPES-1:0] ring_wready,
    output logic [  STRIPE_BITS*RING_STRIPES-1:0] ring_wdata,
    output logic [STRIPE_BITS/8*RING_STRIPES-1:0] ring_wstrb,
    output logic [              RING_STRIPES-1:0] ring_wlast,
    input  logic [              RING_STRIPES-1:0] ring_bvalid,
    output logic [              RING_STRIPES-1:0] ring_bready,
    input  logic [            2*RING_STRIPES-1:0] ring_bresp,
    output logic [              RING_STRIPES-1:0] ring_arvalid,
    input  logic [              RING_STRIPES-1:0] ring_arready,
    output logic [           64*RING_STRIPES-1:0] ring_araddr,
    output logic [            8*RING_STRIPES-1:0] ring_arlen,
    input  logic [              RING_STRIPES-1:0] ring_rvalid,
    output logic [              RING_STRIPES-1:0] ring_rready,
    input  logic [  STRIPE_BITS*RING_STRIPES-1:0] ring_rdata,
    input  logic [            2*RING_STRIPES-1:0] ring_rresp
);
  localparam int PACKET_BITS = $clog2(PACKETS), BUFFER_BITS = $clog2(BUFFERED_PACKETS);
  localparam int PLACE_BITS = MODULE_BITS + MAX_FRAME_BITS + PACKET_BITS;
  localparam int ANNOUNCED_BITS = 160 + MODULE_BITS + PACKET_BITS;

  logic [1:0] write;
  logic [BUFFER_BITS+$clog2(PACKET_WORDS)-1:0] write_address;
  logic [511:0] write_data;
  logic [RING_STRIPES*(BUFFER_BITS+1)-1:0] released;
  logic [ANNOUNCED_BITS-1:0] parsed, waiting;
  logic parsed_valid, waiting_valid, waiting_ready, unused_room;
  logic [FATES-1:0] parser_fate, ring_fate;
  logic order_valid, order_keep;
  logic [PLACE_BITS-1:0] order_place;
  logic [PLACE_BITS:0] places_q;
  logic [15:0] ordered, queued_ordered;
  logic [16*RING_STRIPES-1:0] answered;
  logic [DESCRIPTOR_BITS-1:0] closed;
  logic closed_valid, closed_ready, queued_valid, all_closed, read_failed;
  logic [RING_STRIPES-1:0] write_failed, written_q;

  wire taken = m_module_tvalid && m_module_tready;

  assign m_module_tvalid = &written_q;
  assign s_axis_tready = 1'b1;
  assign ring_wstrb = '1;
  assign ring_bready = '1;

  network_parser i_parser (
      .clk, .rst, .modules, .two_interfaces,
      .s_valid(s_axis_tvalid), .s_data(s_axis_tdata), .s_keep(s_axis_tkeep), .s_last(s_axis_tlast),
      .s_socket(s_axis_tdest),
      .write, .write_address, .write_data, .released,
      .m_valid(parsed_valid), .m_frame(parsed[63:0]), .m_bunch_id(parsed[127:64]), .m_daq_info(parsed[159:128]),
      .m_module(parsed[160+:MODULE_BITS]), .m_packet(parsed[160+MODULE_BITS+:PACKET_BITS]),
      .fate(parser_fate)
  );

  stream_fifo #(.BITS(ANNOUNCED_BITS), .DEPTH(BUFFERED_PACKETS)) i_headers (
      .clk, .rst,
      .s_valid(parsed_valid), .s_ready(unused_room), .s_data(parsed),
      .m_valid(waiting_valid), .m_ready(waiting_ready), .m_data(waiting)
  );

  network_ring i_ring (
      .clk, .rst, .frame_bits, .tick,
      .s_valid(waiting_valid), .s_ready(waiting_ready),
      .s_frame(waiting[63:0]), .s_bunch_id(waiting[127:64]), .s_daq_info(waiting[159:128]),
      .s_module(waiting[160+:MODULE_BITS]), .s_packet(waiting[160+MODULE_BITS+:PACKET_BITS]),
      .order_valid, .order_keep, .order_place, .ordered,
      .m_valid(closed_valid), .m_ready(closed_ready), .m_descriptor(closed),
      .fate(ring_fate), .all_closed
  );

  for (genvar n = 0; n < RING_STRIPES; n++) begin : g_stripe
    // A module is announced only when memory has answered every write that was ordered before it closed.
    wire [15:0] lead = answered[16*n+:16] - queued_ordered;  // far fewer than 2^15 packets fit the queued frames
    wire unused_bits = ^lead[14:0];
    always_ff @(posedge clk) written_q[n] <= queued_valid && !lead[15] && !taken && !rst;

    network_writer i_writer (
        .clk, .rst, .address(addresses[64*n+:64]), .places(places_q),
        .write(write[n*STRIPE_BITS/512]), .write_address, .write_data(write_data[n*STRIPE_BITS%512+:STRIPE_BITS]),
        .released(released[n*(BUFFER_BITS+1)+:BUFFER_BITS+1]),
        .order_valid, .order_keep, .order_place, .answered(answered[16*n+:16]), .failed(write_failed[n]),
        .awvalid(ring_awvalid[n]), .awready(ring_awready[n]), .awaddr(ring_awaddr[64*n+:64]),
        .awlen(ring_awlen[8*n+:8]), .wvalid(ring_wvalid[n]), .wready(ring_wready[n]),
        .wdata(ring_wdata[STRIPE_BITS*n+:STRIPE_BITS]), .wlast(ring_wlast[n]),
        .bvalid(ring_bvalid[n]), .bresp(ring_bresp[2*n+:2])
    );
  end

  stream_fifo #(.BITS(DESCRIPTOR_BITS + 16), .DEPTH(QUEUED_MODULES)) i_closed (
      .clk, .rst,
      .s_valid(closed_valid), .s_ready(closed_ready), .s_data({ordered, closed}),
      .m_valid(queued_valid), .m_ready(taken), .m_data({queued_ordered, m_module_tdata})
  );

  network_reader i_reader (
      .clk, .rst, .addresses,
      .s_valid(s_module_tvalid), .s_ready(s_module_tready), .s_descriptor(s_module_tdata),
      .m_valid(m_axis_tvalid), .m_ready(m_axis_tready), .m_data(m_axis_tdata), .m_last(m_axis_tlast),
      .failed(read_failed),
      .arvalid(ring_arvalid), .arready(ring_arready), .araddr(ring_araddr), .arlen(ring_arlen),
      .rvalid(ring_rvalid), .rready(ring_rready), .rdata(ring_rdata), .rresp(ring_rresp)
  );

  always_ff @(posedge clk) begin
    places_q <= (PLACE_BITS + 1)'({modules, PACKET_BITS'(0)}) << frame_bits;
    quiet <= !waiting_valid && all_closed && !queued_valid;
    for (int n = 0; n < FATES; n++) if (parser_fate[n] || ring_fate[n]) counts[64*n+:64] <= counts[64*n+:64] + 1'b1;
    if (read_failed || write_failed != '0) bus_error <= 1'b1;
    if (rst) {counts, bus_error} <= '0;
  end
endmodule
