// Gives each packet its place in the ring or drops it, and closes frames, as mpfast/jungfrau/ring.py specifies.
// A packet takes about ten clocks here, of the 129 that it takes to arrive.
module network_ring
  import network_pkg::*;
#(
    localparam int MODULE_BITS = $clog2(MAX_MODULES),
    localparam int PACKET_BITS = $clog2(PACKETS),
    localparam int SLOT_BITS = MODULE_BITS + MAX_FRAME_BITS
) (
    input logic clk,
    input logic rst,

    input logic [3:0] frame_bits,
    input logic       tick,

    input  logic                   s_valid,
    output logic                   s_ready,
    input  logic [           63:0] s_frame,
    input  logic [           63:0] s_bunch_id,
    input  logic [           31:0] s_daq_info,
    input  logic [MODULE_BITS-1:0] s_module,
    input  logic [PACKET_BITS-1:0] s_packet,

    // One order for each packet. `ordered` counts those that keep it.
    output logic                             order_valid,
    output logic                             order_keep,
    output logic [SLOT_BITS+PACKET_BITS-1:0] order_place,
    output logic [                     15:0] ordered,

    output logic                       m_valid,
    input  logic                       m_ready,
    output logic [DESCRIPTOR_BITS-1:0] m_descriptor,

    output logic [FATES-1:0] fate,
    output logic             all_closed
);
  localparam int SILENCE_BITS = $clog2(CLOSING_TICKS + 1), LATE_BITS = $clog2(LATE_FRAMES);

  typedef enum logic [3:0] {
    IDLE, LOOK, SUBTRACT, CLASSIFY, DECIDE, ADVANCE, FIND, FETCH, TEST, MARK, AGE, NEXT_MODULE, RECALL, CLOSE
  } state_t;
  state_t state_q, after_closing_q;

  // An entry is one of a module's last two frames, by the parity of its number.
  logic [MODULE_BITS-1:0] module_q;
  logic parity_q;
  wire [MODULE_BITS:0] entry = {module_q, parity_q};

  logic [63:0] newest[MAX_MODULES];
  logic [PACKETS-1:0] masks[2*MAX_MODULES];
  logic [191:0] labels[2*MAX_MODULES];
  logic [2*MAX_MODULES-1:0] seen_q, open_q;
  logic [SILENCE_BITS*MAX_MODULES-1:0] silences_q;
  logic [32*MAX_MODULES-1:0] opened;

  // These follow the module, the entry and the packet on every clock. The states allow them time to settle.
  logic [63:0] newest_q, ahead_q, frame_q, bunch_id_q;
  logic [31:0] opened_q, serial_q, daq_info_q;
  logic [PACKETS-1:0] mask_q, bit_q;
  logic [SILENCE_BITS-1:0] silence_q;
  logic [SLOT_BITS-1:0] first_slot_q, slot_mask_q;
  logic idle_q, same_q, next_q, previous_q, behind_q, repeated_q, fills_q;

  logic ticked_q, ageing_q, jumped_q, closes_both_q;

  wire forgotten = silence_q == SILENCE_BITS'(CLOSING_TICKS);
  wire jumps = forgotten || !(same_q || next_q || behind_q);
  wire [SLOT_BITS-1:0] slot = first_slot_q | serial_q[SLOT_BITS-1:0] & slot_mask_q;
  wire opens = state_q == FIND && !seen_q[entry];
  wire uses = state_q == MARK && !repeated_q;
  wire late = state_q == DECIDE && !jumps && behind_q && !previous_q
      || state_q == FIND && seen_q[entry] && !open_q[entry];
  // A run of late packets between frames is an acquisition that counts from 1 again.
  wire ages = state_q == AGE && !forgotten || late && idle_q;

  assign s_ready = order_valid;
  assign all_closed = open_q == '0;
  assign m_descriptor[DESCRIPTOR_FRAME_AT+:64] = frame_q;
  assign m_descriptor[DESCRIPTOR_BUNCH_ID_AT+:64] = bunch_id_q;
  assign m_descriptor[DESCRIPTOR_DAQ_INFO_AT+:32] = daq_info_q;
  assign m_descriptor[DESCRIPTOR_SERIAL_AT+:32] = serial_q;
  assign m_descriptor[DESCRIPTOR_SLOT_AT+:32] = 32'(slot);
  assign m_descriptor[DESCRIPTOR_MODULE_AT+:32] = 32'(module_q);
  assign m_descriptor[DESCRIPTOR_MASK_AT+:MODULE_PACKETS] = MODULE_PACKETS'(mask_q);

  always_ff @(posedge clk) begin
    if (state_q == ADVANCE) newest[module_q] <= s_frame;
    if (opens) labels[entry] <= {opened_q, s_daq_info, s_bunch_id, s_frame};
    if (opens || uses) masks[entry] <= state_q == FIND ? '0 : mask_q | bit_q;

    newest_q <= newest[module_q];
    opened_q <= opened[32*module_q+:32];
    silence_q <= silences_q[SILENCE_BITS*module_q+:SILENCE_BITS];
    first_slot_q <= SLOT_BITS'(module_q) << frame_bits;
    slot_mask_q <= ~({SLOT_BITS{1'b1}} << frame_bits);
    idle_q <= open_q[2*module_q+:2] == '0;
    ahead_q <= s_frame - newest_q;
    {same_q, next_q, previous_q, behind_q} <= {ahead_q == 0, ahead_q == 1, &ahead_q, &ahead_q[63:LATE_BITS]};

    {serial_q, daq_info_q, bunch_id_q, frame_q} <= labels[entry];
    mask_q <= masks[entry];
    bit_q <= PACKETS'(1) << s_packet;
    repeated_q <= |(mask_q & bit_q);
    fills_q <= &(mask_q | bit_q);
  end

  always_ff @(posedge clk) begin
    case (state_q)
      // Waiting packets go before a tick, so that a slow memory is not taken for a silent module.
      IDLE:
      if (!s_ready && (s_valid || ticked_q)) begin
        {module_q, ageing_q} <= s_valid ? {s_module, 1'b0} : {MODULE_BITS'(0), 1'b1};
        if (!s_valid) ticked_q <= 1'b0;
        state_q <= LOOK;
      end
      LOOK: begin
        if (ageing_q) state_q <= AGE;
        else state_q <= SUBTRACT;
      end
      SUBTRACT: state_q <= CLASSIFY;
      CLASSIFY: state_q <= DECIDE;
      DECIDE: begin
        {jumped_q, closes_both_q} <= {jumps, jumps && !forgotten};
        parity_q <= jumps && !forgotten ? !newest_q[0] : s_frame[0];
        after_closing_q <= ADVANCE;
        if (jumps || next_q) state_q <= RECALL;
        else if (late) state_q <= IDLE;
        else state_q <= FIND;
      end
      ADVANCE: begin
        parity_q <= s_frame[0];
        seen_q[{module_q, s_frame[0]}] <= 1'b0;
        if (jumped_q) seen_q[{module_q, !s_frame[0]}] <= 1'b0;
        state_q <= FIND;
      end
      FIND: begin
        if (opens) {seen_q[entry], open_q[entry]} <= 2'b11;
        if (late) state_q <= IDLE;
        else state_q <= FETCH;
      end
      FETCH: state_q <= TEST;
      TEST: state_q <= MARK;
      MARK: begin
        after_closing_q <= IDLE;
        if (uses && fills_q) state_q <= RECALL;
        else state_q <= IDLE;
      end
      AGE: begin
        after_closing_q <= NEXT_MODULE;
        if (silence_q == SILENCE_BITS'(CLOSING_TICKS - 1)) begin
          {parity_q, closes_both_q} <= {!newest_q[0], 1'b1};
          state_q <= RECALL;
        end else state_q <= NEXT_MODULE;
      end
      NEXT_MODULE: begin
        module_q <= module_q + 1'b1;
        if (&module_q) state_q <= IDLE;
        else state_q <= LOOK;
      end
      RECALL: begin
        m_valid <= open_q[entry];
        state_q <= CLOSE;
      end
      default:
      if (!m_valid || m_ready) begin
        {m_valid, open_q[entry], closes_both_q} <= '0;
        parity_q <= !parity_q;
        if (closes_both_q) state_q <= RECALL;
        else state_q <= after_closing_q;
      end
    endcase
    if (tick) ticked_q <= 1'b1;

    for (int n = 0; n < MAX_MODULES; n++) begin
      if (module_q == MODULE_BITS'(n)) begin
        if (opens) opened[32*n+:32] <= opened_q + 1'b1;
        if (ages) silences_q[SILENCE_BITS*n+:SILENCE_BITS] <= silence_q + 1'b1;
        if (uses) silences_q[SILENCE_BITS*n+:SILENCE_BITS] <= '0;
      end
    end

    {order_valid, order_keep, order_place} <= {late || state_q == MARK, uses, slot, s_packet};
    if (uses) ordered <= ordered + 1'b1;
    fate <= '0;
    {fate[FATE_USED], fate[FATE_LATE], fate[FATE_REPEATED]} <= {uses, late, state_q == MARK && repeated_q};

    if (rst) begin
      state_q <= IDLE;
      silences_q <= {MAX_MODULES{SILENCE_BITS'(CLOSING_TICKS)}};
      {open_q, ticked_q, closes_both_q, m_valid, order_valid, ordered, fate, opened} <= '0;
    end
  end
endmodule
