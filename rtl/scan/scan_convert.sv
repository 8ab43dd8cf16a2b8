// Takes raw JUNGFRAU pixels to levels, in CONVERT_CLOCKS. Unless `raw`, the pixels are levels already.
module scan_convert import mpfast_pkg::*, scan_pkg::*; (
    input  logic                              clk,
    input  logic [        CONVERT_CLOCKS-1:0] enable,
    input  logic                              raw,
    input  logic [            PLANE_BITS-1:0] pixels,
    input  logic [GAIN_STAGES*PLANE_BITS-1:0] pedestals,  // G0 lowest
    input  logic [GAIN_STAGES*PLANE_BITS-1:0] factors,
    output logic [            PLANE_BITS-1:0] levels
);
  // A scaled signal has one fraction bit left, by which it is rounded.
  localparam int SHIFT_0 = FACTOR_FRACTION_BITS_0 + PEDESTAL_FRACTION_BITS - 1;
  localparam int SHIFT_1 = FACTOR_FRACTION_BITS_1 + PEDESTAL_FRACTION_BITS - 1;
  localparam int SHIFT_2 = FACTOR_FRACTION_BITS_2 + PEDESTAL_FRACTION_BITS - 1;
  localparam int PRODUCT_BITS = 2 * LEVEL_BITS + 1, SCALED_BITS = PRODUCT_BITS - SHIFT_2;

  logic [PLANE_BITS-1:0] unconverted, converted;

  keypoints_delay #(.WIDTH(PLANE_BITS), .CLOCKS(CONVERT_CLOCKS - 1)) i_bypass (.clk, .in(pixels), .out(unconverted));

  always_ff @(posedge clk) if (enable[5]) levels <= raw ? converted : unconverted;

  for (genvar lane = 0; lane < SCAN_LANES; lane++) begin : g_lane
    localparam int G0 = lane * LEVEL_BITS, G1 = G0 + PLANE_BITS, G2 = G1 + PLANE_BITS;

    logic [LEVEL_BITS-1:0] pedestal, value, chosen_factor, factor;
    logic signed [LEVEL_BITS:0] signal;
    logic signed [PRODUCT_BITS-1:0] product;
    logic signed [SCALED_BITS-1:0] scaled, level;
    logic [2:0] in_g0, in_g1;  // these four by clock
    logic [4:0] invalid, saturated;

    wire [LEVEL_BITS-1:0] pixel = pixels[G0+:LEVEL_BITS];
    wire [1:0] code = pixel[ADU_BITS+:2];
    wire is_g0 = code == 2'(STAGE_CODES_0), is_g1 = code == 2'(STAGE_CODES_1), is_g2 = code == 2'(STAGE_CODES_2);
    wire is_error = !(is_g0 || is_g1 || is_g2) || pixel == 16'(ERROR_CODES_0) || pixel == 16'(ERROR_CODES_1);
    wire unused_fraction = ^product[SHIFT_2-1:0];

    always_ff @(posedge clk) begin
      if (enable[0]) begin
        pedestal <= is_g0 ? pedestals[G0+:16] : is_g1 ? pedestals[G1+:16] : pedestals[G2+:16];
        chosen_factor <= is_g0 ? factors[G0+:16] : is_g1 ? factors[G1+:16] : factors[G2+:16];
        value <= {pixel[ADU_BITS-1:0], PEDESTAL_FRACTION_BITS'(0)};
      end
      if (enable[1]) begin
        signal <= {1'b0, in_g0[0] ? value : pedestal} - {1'b0, in_g0[0] ? pedestal : value};
        factor <= chosen_factor;
      end
      if (enable[2]) product <= PRODUCT_BITS'(signal) * PRODUCT_BITS'($signed({1'b0, factor}));
      if (enable[3])
        scaled <= SCALED_BITS'(in_g0[2] ? product >>> SHIFT_0 : in_g1[2] ? product >>> SHIFT_1 : product >>> SHIFT_2);
      if (enable[4]) level <= SCALED_BITS'((32'(scaled) + 2 * ZERO_LEVEL + 1) >>> 1);

      in_g0 <= {in_g0[1:0], is_g0};
      in_g1 <= {in_g1[1:0], is_g1};
      invalid <= {invalid[3:1], invalid[0] || chosen_factor == '0, is_error};
      saturated <= {saturated[3:0], pixel == 16'(SATURATED_CODE)};
    end

    wire too_high = level[SCALED_BITS-1:LEVEL_BITS] != '0 || &level[LEVEL_BITS-1:0];
    assign converted[G0+:LEVEL_BITS] = invalid[4] ? NO_LEVEL : saturated[4] ? TOP_LEVEL
        : level[SCALED_BITS-1] ? '0 : too_high ? TOP_LEVEL : level[LEVEL_BITS-1:0];
  end
endmodule
