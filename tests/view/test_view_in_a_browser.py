"""Drives `mpfast view` in Chromium. Each test leaves a screenshot in its temporary folder."""

import io
import re
import shutil

import h5py
import numpy as np
import pytest
from beamtime.beamtime_runs import DATA, command, rows_of, summary_of, write_run
from beamtime_folders import CRYSTAL, GRID, MARKUP, Viewer, frames_with, live_run, place_of
from PIL import Image

from mpfast.results.options import OutputOptions

QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
PATIENCE = 120_000  # milliseconds
SAND = 243, 230, 196


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    assert chromium, "`make browser` installs it"
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=[*QUIET.split(), "--disable-sync"])


@pytest.fixture(scope="module")
def viewer(beamtime):
    with Viewer(beamtime / "results") as own:
        yield own


@pytest.fixture
def page(browser, tmp_path):
    """A page that may raise no error, open no dialog or socket, and ask only the viewer, always with a token."""
    page, faults = browser.new_page(viewport={"width": 1500, "height": 950}), []
    page.set_default_timeout(PATIENCE)
    for event in "pageerror", "dialog", "websocket":
        page.on(event, faults.append)
    page.on("console", lambda line: line.type == "error" and "400" not in line.text and faults.append(line.text))
    allowed = re.compile(r"data:|http://127\.0\.0\.1:\d+/[\w.]*\?token=[\w-]{32}")
    page.on("request", lambda request: allowed.match(request.url) or faults.append(request.url))
    yield page
    found = [own for own in faults if "ERR_CONNECTION" not in str(own)]  # a test's own viewer has ended by now
    page.screenshot(path=tmp_path / "page.png", full_page=True)
    page.close()
    assert not found


def shows(page, selector, text):
    """Waits until the element's text contains `text`."""
    from playwright.sync_api import expect

    expect(page.locator(selector)).to_contain_text(text, timeout=PATIENCE)


def shows_frame(page, number):
    shows(page, "#title", re.compile(f"^Frame {number}$"))


def load(page, address):
    page.goto(address)
    page.wait_for_selector("body[data-version]")


def open_run(page, viewer, name):
    load(page, viewer.address)
    page.get_by_role("link", name=name, exact=True).click()
    page.wait_for_selector("body.run[data-version]")


def on_screen(page, section, x, y):
    """Returns where a point of a section's chart is on the screen, or of the frame if there is no section."""
    page.locator(f"#section-{section} .plot" if section else "#frame").scroll_into_view_if_needed()
    script = """([section, x, y]) => {
        const view = section ? shown.get(section).view : Bokeh.index.get_one(plot);
        const { left, top } = view.canvas_view.el.getBoundingClientRect();
        return [left + view.frame.x_scale.compute(x), top + view.frame.y_scale.compute(y)];
    }"""
    return page.evaluate(script, [section, x, y])


def colour_at(page, section, x, y):
    left, top = on_screen(page, section, x, y)
    png = page.screenshot(clip={"x": left, "y": top, "width": 1, "height": 1})
    return Image.open(io.BytesIO(png)).convert("RGB").getpixel((0, 0))


def sections_of(page):
    return page.evaluate("[...shown.keys()]")


def frames_that(folder, decision):
    return [number for number, row in enumerate(rows_of(folder)) if row["decision"] == decision]


def test_the_table_is_sorted_by_a_click_and_a_dot_opens_its_run(page, viewer):
    load(page, viewer.address)
    names = page.locator("#section-runs td:first-child")
    assert names.all_inner_texts() == ["lyso_chip_1", "lyso_chip_10", "run_2", "virus"]
    page.locator("#section-runs th", has_text="Hit rate").click()
    assert names.all_inner_texts() == ["lyso_chip_1", "lyso_chip_10", "run_2", "virus"]
    for _ in range(2):
        page.locator("#section-runs th", has_text="Resolution").click()
    assert names.last.inner_text() == "virus"  # which has none
    page.locator("#section-runs th", has_text="Frames").click()
    assert names.all_inner_texts()[2:] == ["lyso_chip_1", "run_2"]
    shows(page, "#section-samples tbody tr:first-child", "156")
    assert "resolution" in sections_of(page)
    page.mouse.click(*on_screen(page, "hit_rate", 1, 33))
    shows(page, "body.run h1", "run_2")
    page.go_back()
    page.wait_for_selector("body.overview[data-version]")


def test_a_grid_scan(page, viewer, beamtime):
    folder = beamtime / "results/lyso_chip_1"
    open_run(page, viewer, "lyso_chip_1")
    assert frames_that(folder, "hit") == CRYSTAL
    assert {"hit-rate", "scan", "frames", "scores", "resolution", "peakogram", "profiles"} < set(sections_of(page))
    shows_frame(page, CRYSTAL[0])
    row, column = 3, GRID[1] - 1 - 44 % GRID[1]  # of frame 44, in a row that runs backwards
    assert sum(colour_at(page, "scan", column, row)) < 300 < 600 < sum(colour_at(page, "scan", column, GRID[0] - 1))
    page.mouse.click(*on_screen(page, "scan", column, row))
    shows_frame(page, 44)
    shows(page, "#facts", f"row {row}, column {column}")
    shows(page, "#why", f"{float(rows_of(folder)[44]['score']):.4g}, which reaches the threshold of 10")

    for key in "Right", "Right", "Right", "Left":  # without waiting
        page.keyboard.press(f"Arrow{key}")
    shows(page, "#place", re.compile("^[67] of 7$"))
    page.keyboard.press("Home")
    shows_frame(page, CRYSTAL[0])
    page.keyboard.press("ArrowDown")
    shows_frame(page, 30)
    shows(page, "#why", "is under the threshold")
    page.select_option("#among", "closest decisions")
    scores = [float(row["score"]) for row in rows_of(folder)]
    shows_frame(page, min(CRYSTAL, key=scores.__getitem__))
    page.keyboard.press("ArrowRight")
    shows_frame(page, max(frames_that(folder, "miss"), key=scores.__getitem__))
    page.mouse.click(*on_screen(page, "hit-rate", 55, 5))
    shows_frame(page, 53)


def test_a_pump_probe_run(page, viewer, beamtime):
    open_run(page, viewer, "run_2")
    groups = summary_of(beamtime / "results/run_2")["groups"]
    bars = "shown.get('groups').view.model.renderers.flatMap((own) => [...(own.data_source.data.value ?? [])])"
    assert page.evaluate(bars) == pytest.approx([100 * own["hit_rate"] for own in groups.values()])
    assert page.evaluate("shown.get('groups-over-time').view.model.renderers.length") == 2
    shows(page, "#facts", "laserdark")
    page.mouse.click(*on_screen(page, "groups", list(groups).index(MARKUP), 5))
    shows_frame(page, 1)
    shows(page, "#facts", MARKUP)
    page.mouse.move(*on_screen(page, "groups", list(groups).index(MARKUP) + 0.1, 10))
    shows(page, ".bk-tooltip-row-value >> nth=0", MARKUP[:11])
    shows(page, "#section-groups-over-time .bk-label >> nth=0", MARKUP[-20:])  # in the legend
    assert not page.locator("img[src=x]").count()

    page.locator("[data-image=hits]").click()
    shows(page, "#title", "Sum of hits")
    shows(page, "#why", "40 of the run's 40 hits")  # it adds frames by itself to so small a sample
    page.locator("#more").click()
    page.check("#large")
    assert page.locator("#frame").bounding_box()["height"] > 800
    page.uncheck("#large")


def test_a_detector_of_several_panels_down_to_its_pixels(page, viewer, beamtime):
    open_run(page, viewer, "lyso_chip_10")
    page.fill("#number", "3")
    page.keyboard.press("Enter")
    shows_frame(page, 3)
    with h5py.File(beamtime / "raw/lyso_chip_10.h5") as file:
        pixels = file[DATA][3]
    assert colour_at(page, "", *place_of(44, 44)) == SAND
    assert colour_at(page, "", 0, 100) == (255, 255, 255)  # between two panels
    assert page.evaluate("layer('rings').data_source.data.radius.length") > 2
    peaks = np.transpose(page.evaluate("['x', 'y'].map((name) => [...layer('peaks').data_source.data[name]])"))
    assert len(peaks) == int(rows_of(beamtime / "results/lyso_chip_10")[3]["n_peaks"])

    row, column = np.add(np.unravel_index(pixels[128:256].argmax(), (128, 128)), (128, 0))  # on a turned panel
    place = place_of(row, column)
    assert np.hypot(*(peaks - place).T).min() < 1
    for _ in range(12):
        page.mouse.move(*on_screen(page, "", *place))
        page.mouse.wheel(0, -400)
        if page.evaluate("new Promise((done) => setTimeout(() => done(inView().width), 100))") < 18:
            break
    page.mouse.move(*on_screen(page, "", *place))
    shows(page, "#pixel", f"row {row}, column {column}: {pixels[row, column]}, at ")
    page.evaluate("loadTile()")
    while page.evaluate("JSON.stringify(tile.view) !== JSON.stringify(inView())"):
        page.wait_for_timeout(50)
    assert str(pixels[row, column]) in page.evaluate("layer('values').data_source.data.text")

    corner = np.subtract(place, 0.4)
    assert sum(colour_at(page, "", *corner)) < 400
    page.fill("#high", "100000")
    page.wait_for_timeout(300)
    assert sum(colour_at(page, "", *corner)) > 700
    page.locator("#automatic").click()
    page.keyboard.press("0")
    page.uncheck("#show-mask")
    page.mouse.move(*on_screen(page, "", *place_of(44, 44)))
    shows(page, "#pixel", "65535 (masked)")
    while page.evaluate("JSON.stringify(tile.view) !== JSON.stringify(inView())"):
        page.wait_for_timeout(50)
    page.wait_for_timeout(300)
    assert colour_at(page, "", *place_of(44, 44)) == (0, 0, 0)


def test_a_single_particle_run(page, viewer, beamtime):
    open_run(page, viewer, "virus")
    rows = rows_of(beamtime / "results/virus")
    shows_frame(page, frames_that(beamtime / "results/virus", "single")[0])
    shows(page, "#why", "It is a single")
    smallest = min((row for row in rows if row["size_nm"]), key=lambda row: float(row["size_nm"]))
    page.mouse.click(*on_screen(page, "sizes", float(smallest["size_nm"]), np.log1p(float(smallest["photons"]))))
    shows_frame(page, smallest["event"])
    shows(page, "#facts", f"{int(smallest['photons']):,}")
    shows(page, "#why", "no single")
    with h5py.File(beamtime / "raw/patterns.cxi") as file:
        pixels = file[DATA][int(smallest["event"])][file["entry_1/data_1/mask"][:] == 0]
    assert set(page.evaluate("[...new Set(tile.pixels.filter(Number.isFinite))]")) == set(pixels.tolist())


def test_a_live_run_updates_by_itself(page, tmp_path, monkeypatch):
    (root := tmp_path / "results").mkdir()
    frames, options = frames_with(range(2, 180, 5), 180), OutputOptions(group_by="laser")
    with Viewer(root) as viewer:
        load(page, viewer.address)
        shows(page, "#sections", "no result folders here yet")
        with live_run(root / "stream", monkeypatch, output_options=options) as send:
            send(frames[:100])
            shows(page, "#section-runs tbody", re.compile(r"running.*\b100\b", re.DOTALL))
            page.get_by_role("link", name="stream").click()
            shows(page, "#section-counts", "100frames")
            shows_frame(page, 97)
            send(frames[100:120], 100, cut=True)
            send(frames[120:150], 120)
            shows(page, "#section-counts", "150frames")
            shows_frame(page, 147)
            assert {"groups", "scan"} < set(sections_of(page))
            page.screenshot(path=tmp_path / "running.png")
            page.keyboard.press("Home")  # a frame that has been written
            shows_frame(page, 2)
            assert not page.inner_text("#note") and page.evaluate("tile.pixels.some((value) => value > 30)")
            send(frames[150:], 150)
        shows(page, "#section-counts", re.compile(r"live, finished.*180frames", re.DOTALL))
        shows(page, "#section-images", "Sum of")
        shows_frame(page, 2)


def test_odd_names_damage_and_missing_files(page, beamtime, tmp_path):
    run = write_run(tmp_path / f"{MARKUP}\udcff.h5", frames_with([1, 5], 30))
    assert command("find", run, "-o", tmp_path / "results" / MARKUP) == 0
    run.unlink()
    shutil.copytree(beamtime / "results/run_2", tmp_path / "results/broken")
    (tmp_path / "results/broken/summary.json").write_text("{")
    with Viewer(tmp_path / "results") as viewer:
        load(page, viewer.address)
        shows(page, "#section-runs .damaged", "damaged")
        page.get_by_role("link", name="broken").click()
        shows(page, "#status", "summary.json is not as mpfast wrote it")
        open_run(page, viewer, MARKUP)
        shows(page, "h1", MARKUP)
        shows(page, "#note", f"{MARKUP}\\xff.h5 is missing")
        assert page.evaluate("layer('peaks').data_source.data.x.length") > 10
        assert not page.locator("img[src=x]").count()
