// Packets go into the ring as they come, and its slots through the scan kernel when the host orders it.
// One run lasts until the host ends it. docs/reference/network-kernel.md has the contract.
module network_kernel
  import network_pkg::*;
#(
    parameter int ADAPTIVE = 1,
    localparam int PLANES = mpfast_pkg::SCAN_PLANES - 1,  // all but the pixels
    localparam int PLANE_BITS = scan_pkg::PLANE_BITS,
    localparam int PATCH_ROW_BITS = scan_pkg::PATCH_ROW_BITS,
    localparam int THUMBNAIL_BITS = scan_pkg::THUMBNAIL_BITS
) (
    input  logic clk,
    input  logic rst,
    input  logic start,
    output logic done,

    input logic [RING_STRIPES*64-1:0] ring, slots,
    input logic [PLANES*64-1:0] planes,
    input logic [63:0] patches, thumbnails, records, status, commands, reports,
    input logic [31:0] modules, two_interfaces, frame_bits,

    input  logic         packets_tvalid, packets_tlast,
    output logic         packets_tready,
    input  logic [511:0] packets_tdata,
    input  logic [ 63:0] packets_tkeep,
    input  logic [ 15:0] packets_tdest,

    output logic [              RING_STRIPES-1:0] ring_awvalid, ring_wvalid, ring_wlast, ring_bready,
    output logic [              RING_STRIPES-1:0] ring_arvalid, ring_rready,
    input  logic [              RING_STRIPES-1:0] ring_awready, ring_wready, ring_bvalid, ring_arready, ring_rvalid,
    output logic [           RING_STRIPES*64-1:0] ring_awaddr, ring_araddr,
    output logic [            RING_STRIPES*8-1:0] ring_awlen, ring_arlen,
    output logic [  RING_STRIPES*STRIPE_BITS-1:0] ring_wdata,
    output logic [RING_STRIPES*STRIPE_BITS/8-1:0] ring_wstrb,
    input  logic [  RING_STRIPES*STRIPE_BITS-1:0] ring_rdata,
    input  logic [            RING_STRIPES*2-1:0] ring_bresp, ring_rresp,

    output logic [           PLANES-1:0] planes_arvalid, planes_rready,
    input  logic [           PLANES-1:0] planes_arready, planes_rvalid,
    output logic [        PLANES*64-1:0] planes_araddr,
    output logic [         PLANES*8-1:0] planes_arlen,
    input  logic [PLANES*PLANE_BITS-1:0] planes_rdata,
    input  logic [         PLANES*2-1:0] planes_rresp,

    output logic patches_awvalid, patches_wvalid, patches_wlast, patches_bready,
    output logic thumbnails_awvalid, thumbnails_wvalid, thumbnails_wlast, thumbnails_bready,
    output logic results_awvalid, results_wvalid, results_wlast, results_bready,
    output logic mailbox_awvalid, mailbox_wvalid, mailbox_wlast, mailbox_bready, mailbox_arvalid, mailbox_rready,
    input  logic patches_awready, patches_wready, patches_bvalid,
    input  logic thumbnails_awready, thumbnails_wready, thumbnails_bvalid,
    input  logic results_awready, results_wready, results_bvalid,
    input  logic mailbox_awready, mailbox_wready, mailbox_bvalid, mailbox_arready, mailbox_rvalid,
    output logic [63:0] patches_awaddr, thumbnails_awaddr, results_awaddr, mailbox_awaddr, mailbox_araddr,
    output logic [ 7:0] patches_awlen, thumbnails_awlen, results_awlen, mailbox_awlen, mailbox_arlen,
    input  logic [ 1:0] patches_bresp, thumbnails_bresp, results_bresp, mailbox_bresp, mailbox_rresp,
    output logic [  PATCH_ROW_BITS-1:0] patches_wdata,
    output logic [PATCH_ROW_BITS/8-1:0] patches_wstrb,
    output logic [    THUMBNAIL_BITS-1:0] thumbnails_wdata,
    output logic [  THUMBNAIL_BITS/8-1:0] thumbnails_wstrb,
    output logic [                63:0] results_wdata,
    output logic [                 7:0] results_wstrb,
    output logic [    MAILBOX_BITS-1:0] mailbox_wdata,
    output logic [  MAILBOX_BITS/8-1:0] mailbox_wstrb,
    input  logic [    MAILBOX_BITS-1:0] mailbox_rdata
);
  localparam int PLANE_SHIFT = $clog2(2 * ROWS * COLUMNS), MAX_WIDTH = COLUMNS < 256 ? 256 : COLUMNS;
  // A bit for each legal value, since comparing 32 bits would be the kernel's deepest logic.
  localparam logic [15:0] LEGAL_MODULES = 16'((2 << MAX_MODULES) - 2);
  localparam logic [15:0] LEGAL_FRAME_BITS = 16'((2 << MAX_FRAME_BITS) - (1 << MIN_FRAME_BITS));

  logic [ORDER_BITS-1:0] order;
  logic [$clog2(QUEUED_ORDERS)-1:0] place;
  logic [DESCRIPTOR_BITS-1:0] closed, ordered;
  logic [64*FATES-1:0] counts;
  logic [2*PLANE_BITS-1:0] word;
  logic [15:0] finished;
  logic [7:0] flags_q;
  logic [4:0] quiet_clocks_q;
  logic [2:0] failed;
  logic closed_valid, closed_ready, ordered_valid, ordered_ready, word_valid, half_ready, upper_q, quiet;
  logic listening, ended, tick, scan, scan_q, scanned, legal_q, resting_q, launch_q, unused_last;

  // Between runs, all but the scan kernel are held in reset.
  wire drained = quiet_clocks_q[4];
  wire unused_bits = ^{slots, order};

  assign {mailbox_awlen, mailbox_arlen} = '0;
  assign {mailbox_wstrb, mailbox_wlast, mailbox_bready, mailbox_rready} = '1;

  always_ff @(posedge clk) begin
    legal_q <= {modules[31:4], two_interfaces[31:1], frame_bits[31:4]} == '0
        && LEGAL_MODULES[modules[3:0]] && LEGAL_FRAME_BITS[frame_bits[3:0]];
    launch_q <= start;
    resting_q <= rst || done || resting_q && !start;
    flags_q <= 8'(1) << mpfast_pkg::FLAG_WRITTEN | 8'(failed != '0) << mpfast_pkg::FLAG_BUS_ERROR
        | {7'b0, !legal_q} << mpfast_pkg::FLAG_ILLEGAL | 8'(QUEUES_ORDERS);
    // For longer than a packet or a descriptor can be on its way between two queues.
    if (!drained) quiet_clocks_q <= quiet_clocks_q + 1'b1;
    if (resting_q || listening || !quiet) quiet_clocks_q <= '0;
    if (word_valid && half_ready) upper_q <= !upper_q;
    scan_q <= scan;
    if (resting_q) {upper_q, scan_q} <= '0;
    if (rst) launch_q <= 1'b0;
  end

  network_commands i_commands (
      .clk, .rst(resting_q), .start(launch_q && legal_q), .address(commands),
      .order, .place, .listening, .ended, .tick, .scan, .scanned, .finished, .failed(failed[0]),
      .m_valid(ordered_valid), .m_ready(ordered_ready), .m_descriptor(ordered),
      .arvalid(mailbox_arvalid), .arready(mailbox_arready), .araddr(mailbox_araddr),
      .rvalid(mailbox_rvalid), .rdata(mailbox_rdata), .rresp(mailbox_rresp)
  );

  // Once the input is shut, unending ticks close every frame.
  network_front_end i_front_end (
      .clk, .rst(resting_q), .modules(modules[$clog2(MAX_MODULES):0]), .two_interfaces(two_interfaces[0]),
      .frame_bits(frame_bits[3:0]), .addresses(ring), .tick(tick || !listening),
      .s_axis_tvalid(packets_tvalid && listening), .s_axis_tready(packets_tready), .s_axis_tdata(packets_tdata),
      .s_axis_tkeep(packets_tkeep), .s_axis_tlast(packets_tlast), .s_axis_tdest(packets_tdest),
      .m_module_tvalid(closed_valid), .m_module_tready(closed_ready), .m_module_tdata(closed),
      .s_module_tvalid(ordered_valid), .s_module_tready(ordered_ready), .s_module_tdata(ordered),
      .m_axis_tvalid(word_valid), .m_axis_tready(half_ready && upper_q), .m_axis_tdata(word),
      .m_axis_tlast(unused_last), .counts, .quiet, .bus_error(failed[1]), .*
  );

  network_reports i_reports (
      .clk, .rst(resting_q), .start(launch_q), .address(reports), .ending(drained && (ended || !legal_q)), .done,
      .failed(failed[2]), .counts, .finished, .flags(flags_q), .drained,
      .s_valid(closed_valid), .s_ready(closed_ready), .s_descriptor(closed),
      .awvalid(mailbox_awvalid), .awready(mailbox_awready), .awaddr(mailbox_awaddr),
      .wvalid(mailbox_wvalid), .wready(mailbox_wready), .wdata(mailbox_wdata),
      .bvalid(mailbox_bvalid), .bresp(mailbox_bresp)
  );

  // An order names its background and its conversion by their places in the buffers.
  logic [PLANES*64-1:0] chosen_q;
  logic [72:0] unused_request;

  for (genvar n = 0; n < PLANES; n++) begin : g_plane
    localparam int PLACE_AT = n == 0 ? ORDER_BACKGROUND_AT : ORDER_CONVERSION_AT;
    always_ff @(posedge clk) chosen_q[64*n+:64] <= planes[64*n+:64] + (64'(order[PLACE_AT+:16]) << PLANE_SHIFT);
  end

  // Its results go to the part of each buffer that belongs to its place in the queue.
  logic [63:0] patches_q, thumbnails_q, records_q, status_q;

  always_ff @(posedge clk) begin
    patches_q <= patches + (64'(place) << PATCHES_SHIFT);
    thumbnails_q <= thumbnails + (64'(place) << THUMBNAILS_SHIFT);
    records_q <= records + (64'(place) << RECORDS_SHIFT);
    status_q <= status + (64'(place) << STATUS_SHIFT);
  end

  // No value of these bits is illegal, so a scan always takes the slots that were ordered.
  logic [31:0] frames_q;
  wire [31:0] width = COLUMNS, height = ROWS, capacity = ORDER_CAPACITY, raw = 1;
  wire [31:0] threshold = 32'(order[ORDER_THRESHOLD_AT+:16]), max_valid = 32'(order[ORDER_MAX_VALID_AT+:16]);
  wire [31:0] margin = 32'(order[ORDER_MARGIN_AT+:keypoints_pkg::MARGIN_BITS]);
  wire [31:0] thumbnail_shift = 32'(order[ORDER_THUMBNAIL_SHIFT_AT+:scan_pkg::SHIFT_BITS]);
  wire [31:0] use_background = 32'(order[ORDER_USE_BACKGROUND_AT]);
  wire [PLANE_BITS-1:0] half = upper_q ? word[PLANE_BITS+:PLANE_BITS] : word[0+:PLANE_BITS];

  always_ff @(posedge clk) frames_q <= 32'(order[ORDER_LAST_FRAME_AT+:$clog2(ORDER_FRAMES)]) + 1;

  scan_kernel #(
      .ADAPTIVE(ADAPTIVE), .MAX_WIDTH(MAX_WIDTH), .STREAMED(1), .PLANE_WORDS(ROWS * COLUMNS / mpfast_pkg::SCAN_LANES)
  ) i_scan (
      .start(scan_q), .done(scanned), .planes({chosen_q, 64'b0}), .frames(frames_q),
      .patches(patches_q), .thumbnails(thumbnails_q), .records(records_q), .status(status_q),
      .planes_arvalid({planes_arvalid, unused_request[72]}), .planes_arready({planes_arready, 1'b0}),
      .planes_araddr({planes_araddr, unused_request[63:0]}), .planes_arlen({planes_arlen, unused_request[71:64]}),
      .planes_rvalid({planes_rvalid, word_valid}), .planes_rready({planes_rready, half_ready}),
      .planes_rdata({planes_rdata, half}), .planes_rresp({planes_rresp, 2'b0}), .*
  );
endmodule
