// The key-point core between its memory ports: load, compute, store. The arguments stay as they are until `done`.
module keypoints_kernel #(
    parameter int ADAPTIVE = 1,
    parameter int BITS = 16,
    parameter int LANES = 64,
    parameter int STRIPES = 4,
    parameter int PORT_BITS = 256
) (
    input  logic clk,
    input  logic rst,
    input  logic start,
    output logic done,

    input logic [STRIPES*64-1:0] pixels,
    input logic [STRIPES*64-1:0] background,
    input logic [          63:0] records,
    input logic [          63:0] status,
    input logic [          31:0] width,
    input logic [          31:0] height,
    input logic [          31:0] frames,
    input logic [          31:0] threshold,
    input logic [          31:0] margin,
    input logic [          31:0] max_valid,
    input logic [          31:0] use_background,
    input logic [          31:0] capacity,

    output logic [          STRIPES-1:0] pixels_arvalid,
    input  logic [          STRIPES-1:0] pixels_arready,
    output logic [       STRIPES*64-1:0] pixels_araddr,
    output logic [        STRIPES*8-1:0] pixels_arlen,
    input  logic [          STRIPES-1:0] pixels_rvalid,
    output logic [          STRIPES-1:0] pixels_rready,
    input  logic [STRIPES*PORT_BITS-1:0] pixels_rdata,
    input  logic [        STRIPES*2-1:0] pixels_rresp,

    output logic [          STRIPES-1:0] background_arvalid,
    input  logic [          STRIPES-1:0] background_arready,
    output logic [       STRIPES*64-1:0] background_araddr,
    output logic [        STRIPES*8-1:0] background_arlen,
    input  logic [          STRIPES-1:0] background_rvalid,
    output logic [          STRIPES-1:0] background_rready,
    input  logic [STRIPES*PORT_BITS-1:0] background_rdata,
    input  logic [        STRIPES*2-1:0] background_rresp,

    output logic        results_awvalid,
    input  logic        results_awready,
    output logic [63:0] results_awaddr,
    output logic [ 7:0] results_awlen,
    output logic        results_wvalid,
    input  logic        results_wready,
    output logic [63:0] results_wdata,
    output logic [ 7:0] results_wstrb,
    output logic        results_wlast,
    input  logic        results_bvalid,
    output logic        results_bready,
    input  logic [ 1:0] results_bresp
);
  localparam int MAX_WIDTH = 8192;
  localparam int WORD = STRIPES * PORT_BITS;
  localparam int WORD_PIXELS = WORD / BITS;
  localparam int COUNT_BITS = $clog2(MAX_WIDTH / WORD_PIXELS + 1) + 16;
  localparam int FLAG_BITS = mpfast_pkg::FLAG_BITS;

  logic [13:0] row_beats_q;
  logic [COUNT_BITS-1:0] frame_words;
  logic checked, legal, launch;

  search_arguments #(.BITS(BITS), .WORD_PIXELS(WORD_PIXELS), .MAX_WIDTH(MAX_WIDTH)) i_arguments (
      .clk, .rst, .start, .width, .height, .frames, .threshold, .margin, .max_valid, .use_background, .capacity,
      .others_legal(1'b1), .checked, .legal, .launch, .frame_words
  );

  always_ff @(posedge clk) row_beats_q <= (width[13:0] + 14'(LANES - 1)) >> $clog2(LANES);

  // Load.
  logic [STRIPES-1:0] pixels_valid, pixels_error, background_valid, background_error;
  logic [WORD-1:0] pixels_word, background_word;
  logic [2*LANES*BITS-1:0] beat_data;
  logic [15:0] sound_frames;
  logic word_ready, beat_valid, beat_ready, beat_last;

  for (genvar n = 0; n < STRIPES; n++) begin : g_stripe
    axi_reader #(.BITS(PORT_BITS), .COUNT_BITS(COUNT_BITS), .REWIND(0)) i_pixels (
        .clk, .rst, .start(launch), .address(pixels[64*n+:64]),
        .words(frame_words), .passes(frames[15:0]),
        .arvalid(pixels_arvalid[n]), .arready(pixels_arready[n]),
        .araddr(pixels_araddr[64*n+:64]), .arlen(pixels_arlen[8*n+:8]),
        .rvalid(pixels_rvalid[n]), .rready(pixels_rready[n]),
        .rdata(pixels_rdata[PORT_BITS*n+:PORT_BITS]), .rresp(pixels_rresp[2*n+:2]),
        .m_valid(pixels_valid[n]), .m_ready(word_ready),
        .m_data(pixels_word[PORT_BITS*n+:PORT_BITS]), .m_error(pixels_error[n])
    );
    axi_reader #(.BITS(PORT_BITS), .COUNT_BITS(COUNT_BITS), .REWIND(1)) i_background (
        .clk, .rst, .start(launch && use_background[0]), .address(background[64*n+:64]),
        .words(frame_words), .passes(frames[15:0]),
        .arvalid(background_arvalid[n]), .arready(background_arready[n]),
        .araddr(background_araddr[64*n+:64]), .arlen(background_arlen[8*n+:8]),
        .rvalid(background_rvalid[n]), .rready(background_rready[n]),
        .rdata(background_rdata[PORT_BITS*n+:PORT_BITS]), .rresp(background_rresp[2*n+:2]),
        .m_valid(background_valid[n]), .m_ready(word_ready),
        .m_data(background_word[PORT_BITS*n+:PORT_BITS]), .m_error(background_error[n])
    );
  end

  keypoints_feeder #(.BEAT(LANES * BITS), .WORD(WORD)) i_feeder (
      .clk, .rst, .start(launch), .row_beats(row_beats_q), .height(height[15:0]),
      .use_background(use_background[0]), .sound_frames,
      .s_valid(&pixels_valid && (&background_valid || !use_background[0])), .s_ready(word_ready),
      .s_pixels(pixels_word), .s_background(background_word),
      .s_error(|pixels_error || use_background[0] && |background_error),
      .m_valid(beat_valid), .m_ready(beat_ready), .m_data(beat_data), .m_last(beat_last)
  );

  // Compute.
  logic [31:0] found_data;
  logic [FLAG_BITS-1:0] found_flags;
  logic config_ready, all_configured, unused_last, found_valid, found_ready, found_last;

  countdown #(.BITS(16)) i_configurations (
      .clk, .load(launch || rst), .count(rst ? '0 : frames[15:0]), .step(config_ready),
      .last(unused_last), .none(all_configured)
  );

  keypoints_core #(.ADAPTIVE(ADAPTIVE), .BITS(BITS), .LANES(LANES), .MAX_WIDTH(MAX_WIDTH)) i_core (
      .clk, .rst,
      .s_config_tvalid(!all_configured), .s_config_tready(config_ready),
      .s_config_width(width[13:0]), .s_config_height(height[15:0]), .s_config_threshold(threshold[15:0]),
      .s_config_margin(margin[11:0]), .s_config_max_valid(max_valid[BITS-1:0]), .s_config_capacity(capacity[28:0]),
      .s_axis_tvalid(beat_valid), .s_axis_tready(beat_ready), .s_axis_tdata(beat_data), .s_axis_tlast(beat_last),
      .m_axis_tvalid(found_valid), .m_axis_tready(found_ready), .m_axis_tdata(found_data),
      .m_axis_tuser(found_flags), .m_axis_tlast(found_last)
  );

  // Store. The queue takes the next frame's records while the writer waits for the memory's answers.
  logic [15:0] searched_q;
  logic [31:0] result_data;
  logic [FLAG_BITS-1:0] result_flags;
  logic result_valid, result_ready, result_last;

  wire [FLAG_BITS-1:0] misread = FLAG_BITS'(1'(searched_q >= sound_frames)) << mpfast_pkg::FLAG_BUS_ERROR;

  always_ff @(posedge clk) begin
    if (launch) searched_q <= '0;
    else if (found_valid && found_ready && found_last) searched_q <= searched_q + 1'b1;
  end

  stream_fifo #(.BITS(33 + FLAG_BITS), .DEPTH(512)) i_results (
      .clk, .rst,
      .s_valid(found_valid), .s_ready(found_ready), .s_data({found_last, found_flags | misread, found_data}),
      .m_valid(result_valid), .m_ready(result_ready), .m_data({result_last, result_flags, result_data})
  );

  result_writer i_store (
      .clk, .rst, .start(checked), .refuse(!legal), .done,
      .records, .status, .capacity(capacity[28:0]), .frames(frames[15:0]),
      .s_valid(result_valid), .s_ready(result_ready), .s_data(result_data), .s_flags(result_flags),
      .s_last(result_last),
      .awvalid(results_awvalid), .awready(results_awready), .awaddr(results_awaddr), .awlen(results_awlen),
      .wvalid(results_wvalid), .wready(results_wready), .wdata(results_wdata), .wstrb(results_wstrb),
      .wlast(results_wlast), .bvalid(results_bvalid), .bready(results_bready), .bresp(results_bresp)
  );
endmodule
