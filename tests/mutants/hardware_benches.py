"""Which tests must catch a fault in each file of rtl/ and hls/. The quickest and likeliest come first.

Tests that plant faults of their own are left out, since they fail whenever the text that they look for has changed.
"""

from fnmatch import fnmatch


def tests(path: str, *names: str) -> list[str]:
    return [f"{path}::test_{name}" for name in names]


def core(*builds: str) -> list[str]:
    return tests("rtl_tests/test_keypoints_core.py", *(f"bench[{build}]" for build in builds))


def other_lanes(rule: str) -> list[str]:
    names = (f"the_other_numbers_of_lanes_briefly[{rule}-{lanes}]" for lanes in (2, 8, 16, 32))
    return tests("rtl_tests/test_keypoints_core.py", *names)


def kernels(*names: str) -> list[str]:
    return tests("rtl_tests/test_kernels.py", *(f"whole_kernel[mpfast1_{name}]" for name in names))


def scans(source: str) -> list[str]:
    sizes = (f"every_width_and_height_around_a_beat_and_the_window[{rule}-{source}]" for rule in ("adaptive", "paper"))
    refused = ("raw-2", "thumbnail_shift-4", "width-8193", "capacity-3")
    refusals = (f"an_illegal_argument_is_refused[{argument}-{source}]" for argument in refused)
    levels = (f"levels_around_the_greatest_valid_one[{case}-{source}]" for case in ("True-65535", "False-32767"))
    return tests("tests/fpga/test_scan_kernels.py", *sizes, *refusals, *levels)


def network(source: str) -> list[str]:
    names = [f"the_log_the_counts_and_the_ring[{case}-{source}-sim]" for case in ("lost", "foreign", "centre_out")]
    names += [f"illegal_settings_are_refused[settings{number}-{source}-sim]" for number in range(5)]
    whole = "a_run_ends_cleanly_and_the_next_starts_afresh", "orders_wait_in_a_queue_and_keep_their_results_apart"
    names += [f"{name}[{source}-sim]" for name in (*whole, "dense_spots_hold_up_the_scan_and_spoil_nothing")]
    names += [f"slots_are_scanned_as_on_the_cpu[adaptive-{source}-sim]"]
    far = "an_order_for_planes_beyond_the_buffers_goes_astray"
    names += [f"{far}[32768-{field}-{source}-sim]" for field in ("conversion", "background")]
    names += [f"an_order_without_a_background_reads_none[{source}-sim]"]
    names += ["an_order_keeps_its_rate", "the_rtl_works_if_every_register_starts_at_one"] * (source == "rtl")
    return tests("tests/network/test_network_kernels.py", *names)


def hls_kernels(*names: str) -> list[str]:
    return tests("tests/hls/test_hls_kernels.py", *(f"a_keypoint_kernel[mpfast1_{name}]" for name in names))


def verilated(*names: str) -> list[str]:
    return tests("tests/rtl/test_verilated.py", *names)


def rates(*cases: str) -> list[str]:
    return verilated(*(f"a_search_keeps_its_rate[{case}]" for case in cases))


PAPER = core("paper-16-4-256", "paper-8-1-256", "paper-8-64-8192")
PAPER += other_lanes("paper") + verilated("the_backends_edge_cases[paper-64]") + rates("paper", "paper-dense")
ADAPTIVE = core("adaptive-8-4-256", "adaptive-16-1-256", "adaptive-16-64-8192") + other_lanes("adaptive")
ADAPTIVE += verilated("the_backends_edge_cases[adaptive-64]") + rates("adaptive", "adaptive-small")
SCAN_CORE = tests("rtl_tests/test_scan_core.py", "bench[1]", "the_queue_of_cells_grows_with_the_width")
SCANS = scans("rtl") + rates("scan", "scan-dense", "scan-paper")
MEDIAN_RATES = verilated("a_median_keeps_its_rate", "medians[32]")
PARAMETERS = tests("rtl_tests/test_fusesoc.py", "the_manual_has_each_cores_default_parameters")
PARAMETERS += tests("rtl_tests/test_parameter_limits.py", "only_legal_values_elaborate")
SEARCHES = kernels("paper_b8_l1", "adaptive_b16_l4", "paper_b16_l64")
MEDIANS = kernels("median_b16_l4_d128", "median_b16_l32_d32")
NETWORK_KERNEL = tests("rtl_tests/test_network.py", "the_whole_kernel")
FRONT_END = tests("rtl_tests/test_network.py", "bench")
FRONT_END += tests("tests/network/test_front_ends.py", "the_rtl_on_large_rings_and_far_jumps", "the_rtl")
FRONT_END += tests("tests/network/test_front_ends.py", "the_rtl_keeps_up_with_a_full_port[3-1]")

SANITIZED_CORE = tests("tests/hls/test_hls_core.py", "the_core_under_the_sanitizers")
SANITIZED = tests("tests/hls/test_hls_kernels.py", "the_kernels_under_the_sanitizers")
HLS_PAPER = hls_kernels("paper_b16_l4", "paper_b8_l1", "paper_b16_l64")
HLS_ADAPTIVE = hls_kernels("adaptive_b8_l4", "adaptive_b16_l1", "adaptive_b16_l64")
HLS_SEARCHES = [HLS_PAPER[0], HLS_ADAPTIVE[0], *HLS_PAPER[1:], HLS_ADAPTIVE[2]]
HLS_SEARCHES += tests("tests/hls/test_hls_kernels.py", "lists_that_end_around_a_burst", "the_longest_batch")
HLS_SEARCHES += tests("tests/hls/test_hls_kernels.py", "bounded_fifos_in_any_order") + SANITIZED_CORE
HLS_SCAN = scans("hls") + tests("tests/fpga/test_scan_kernels.py", "bounded_fifos_in_any_order")
HLS_SCAN += tests("tests/hls/test_hls_core.py", "several_patches_are_written_without_waiting")
HLS_FRONT_END = tests("tests/network/test_front_ends.py", "the_hls_on_more_traffic_and_in_a_flood")
HLS_FRONT_END += tests("tests/network/test_front_ends.py", "the_hls_keeps_several_writes_outstanding", "the_hls")

# A file has the tests of the first entry that one of its patterns names.
BENCHES = {
    "rtl/keypoints/*_paper.sv */*_mark.sv */*_brightest.sv": PAPER,
    "*/*_adaptive.sv */*_band.sv */*_contrast.sv */*_limit.sv */*_noise.sv */*_smooth.sv */*_summit.sv": ADAPTIVE,
    "rtl/keypoints/*": [ADAPTIVE[0], *PAPER, *ADAPTIVE[1:], *SCAN_CORE],
    "rtl/median/*": tests("rtl_tests/test_kernels.py", "median_core"),
    "rtl/scan/scan_plane_reader.sv": tests("rtl_tests/test_scan_core.py", "the_plane_reader"),
    "rtl/scan/*": SCAN_CORE + SCANS,
    "rtl/kernels/network_* rtl/network/*_commands.sv rtl/network/*_reports.sv": NETWORK_KERNEL + network("rtl"),
    "rtl/network/*": FRONT_END,
    "rtl/kernels/scan_*": kernels("scan_paper") + SCANS + network("rtl"),  # which has a scan kernel in it
    "rtl/kernels/median_*": MEDIANS + MEDIAN_RATES,
    "rtl/kernels/*": SEARCHES + rates("paper", "paper-dense") + verilated("the_backends_edge_cases[paper-64]"),
    "rtl/common/*": [
        SEARCHES[0],
        MEDIANS[0],
        *SEARCHES[1:],
        MEDIANS[1],
        *kernels("scan_paper"),
        *MEDIAN_RATES,
        *rates("paper", "paper-dense"),
        *NETWORK_KERNEL,
    ],
    "hls/keypoints/paper.hpp": HLS_PAPER + SANITIZED_CORE,
    "*/adaptive.hpp */contrast.hpp */limit.hpp */noise.hpp */smooth.hpp */summit.hpp": HLS_ADAPTIVE + SANITIZED_CORE,
    "hls/median/*": tests("tests/hls/test_hls_kernels.py", "a_median_kernel", "the_longest_median") + SANITIZED,
    "hls/scan/*": HLS_SCAN + SANITIZED,
    "hls/network/kernel.hpp hls/network/intake.hpp hls/network/reports.hpp": network("hls"),
    "hls/network/*": HLS_FRONT_END + network("hls"),
    "hls/*": HLS_SEARCHES + scans("hls")[:1] + HLS_FRONT_END[:2] + network("hls")[:1],
}


def benches_for(path: str) -> list[str]:
    found = next(own for patterns, own in BENCHES.items() if any(fnmatch(path, one) for one in patterns.split()))
    return PARAMETERS + found if path.endswith(("_core.sv", "_plane_reader.sv")) else found
