// The frame browser. The server sends only what is in view, at the screen's resolution; the contrast is set here.
"use strict";

const RAMPS = {
  Grey: [[248, 248, 248], [0, 0, 0]],
  Inverted: [[0, 0, 0], [255, 255, 255]],
  Heat: [[5, 5, 25], [70, 20, 120], [190, 55, 85], [250, 150, 20], [252, 250, 180]],
};
const LAYERS = { // that each check box shows
  peaks: ["peaks"], rings: ["rings", "ring labels", "beam"], ice: ["ice"], mask: ["mask"], fixed: ["fixed"],
};
const NARROWEST = 6; // pixels of the detector across the plot
const MANY_PEAKS = 200; // get smaller circles
const ROOM_FOR_TEXT = 290, ROOM_FOR_KEYS = 90; // screen pixels above and below the plot, and a large one
const NO_VALUES = { x: [], y: [], text: [] };

let plot, side; // Bokeh's model, and its size on the screen
let current = null; // what the server said of the image that is shown
let tile = null; // the pixels in view
let fixedLimits = null; // if the user has set the contrast
let wanted = null; // what is to be shown next; keys that are pressed meanwhile add up
const layer = (name) => plot.document.get_model_by_name(name);

// Returns a function that starts `work`, or has it run once more if it is under way.
function oneAtATime(work) {
  let busy = false, again = false;
  return async () => {
    again = true;
    if (busy) return;
    busy = true;
    while (again) {
      again = false;
      await work().catch((error) => (element("note").textContent = error.message));
    }
    busy = false;
  };
}

function choose(image, more = "") {
  element("follow").checked = false;
  wanted = { image, steps: 0, more };
  load();
}

function step(steps) {
  element("follow").checked = false;
  wanted = { ...wanted, steps: (wanted?.steps ?? 0) + steps };
  load();
}

function jump(end) {
  wanted = { image: "", steps: end };
  load();
}

const load = oneAtATime(async () => {
  if (!wanted) return;
  const query = { image: current?.image ?? "", among: element("among").value, ...wanted };
  wanted = null;
  element("more").disabled = true;
  const next = await requestJson("frame.json", query).finally(() => (element("more").disabled = false));
  const isElsewhere = String(next.window) !== String(current?.window);
  if (isElsewhere) showAll(next.window);
  const isAlike = "frame" in next ? current?.frame !== undefined : next.image === current?.image && !query.more;
  if (!isAlike) fitContrast();
  const pixels = await fetchTile(next.image);
  [current, tile] = [next, pixels];
  for (const name of ["peaks", "rings", "ring labels", "ice", "fixed"]) layer(name).data_source.data = next[name];
  paint();
  describe(next);
  loadTile();
});

function describe(image) {
  for (const name of ["title", "decision", "why", "note", "place"]) element(name).textContent = image[name] ?? "";
  element("decision").className = image.decision ?? "";
  if (document.activeElement !== element("number")) element("number").value = image.frame ?? "";
  element("more").hidden = !image.grows;
  element("facts").replaceChildren(...(image.facts ?? []).map((fact) => {
    const pair = document.createElement("div");
    ["dt", "dd"].forEach((tag, place) => (pair.appendChild(document.createElement(tag)).textContent = fact[place]));
    return pair;
  }));
  history.replaceState(null, "", `#${image.image}`);
}

function setView(x, y, width) {
  plot.x_range.setv({ start: x - width / 2, end: x + width / 2 });
  plot.y_range.setv({ start: y + width / 2, end: y - width / 2 });
}

function showAll([left, top, width, height]) {
  const whole = Math.max(width, height, NARROWEST);
  for (const range of [plot.x_range, plot.y_range]) range.setv({ min_interval: NARROWEST, max_interval: 4 * whole });
  setView(left + width / 2, top + height / 2, whole);
}

function zoom(factor) {
  const { x_range: x, y_range: y } = plot;
  const width = Math.min(Math.max((x.end - x.start) * factor, NARROWEST), x.max_interval);
  setView((x.start + x.end) / 2, (y.start + y.end) / 2, width);
}

function inView() {
  const { x_range: x, y_range: y } = plot;
  return { left: x.start, top: y.end, width: x.end - x.start, side, mask: Number(element("show-mask").checked) };
}

async function fetchTile(image) {
  const view = inView();
  const bytes = new Uint8Array(await (await request("pixels", { image, ...view })).arrayBuffer());
  const end = bytes.indexOf(10);
  const header = JSON.parse(new TextDecoder().decode(bytes.subarray(0, end)));
  return { view, ...header, pixels: new Float32Array(bytes.slice(end + 1).buffer) };
}

const loadTile = oneAtATime(async () => {
  if (!current || JSON.stringify(inView()) === JSON.stringify(tile.view)) return;
  const shownBefore = current;
  const pixels = await fetchTile(current.image);
  if (current !== shownBefore) return;
  tile = pixels;
  paint();
});

function rampOf(stops) {
  return Array.from({ length: 256 }, (_, level) => {
    const place = (level / 255) * (stops.length - 1), below = Math.min(Math.floor(place), stops.length - 2);
    return stops[below].map((from, channel) => Math.round(from + (stops[below + 1][channel] - from) * (place - below)));
  });
}

function paint() {
  if (!tile) return;
  const { pixels, view: { left, top, width, side: size } } = tile;
  const [low, high] = fixedLimits ?? tile.limits;
  const isLogarithmic = element("logarithmic").checked;
  const levels = new Float32Array(pixels.length), masked = new Float32Array(pixels.length);
  for (let at = 0; at < pixels.length; at++) {
    const share = Math.min(Math.max((pixels[at] - low) / (high - low || 1), 0), 1);
    levels[at] = pixels[at] === -Infinity ? NaN : isLogarithmic ? Math.log10(1 + 99 * share) / 2 : share;
    masked[at] = Number.isNaN(pixels[at]) ? 1 : NaN;
  }
  const ramp = rampOf(RAMPS[element("colours").value]);
  layer("image colours").palette = ramp;
  for (const [name, values] of [["image", levels], ["mask", masked]]) {
    const image = Bokeh.require("core/util/ndarray").ndarray(values, { dtype: "float32", shape: [size, size] });
    layer(name).data_source.data = { image: [image], x: [left], y: [top], dw: [width], dh: [width] };
  }
  const values = tile.values ?? NO_VALUES;
  const colour = values.x.map((x, at) => {
    const inTile = (place) => Math.min(Math.max(Math.floor((place / width) * size), 0), size - 1);
    const [row, column] = [values.y[at] - top, x - left].map(inTile);
    const [red, green] = ramp[Math.round(255 * (levels[row * size + column] || 0))];
    return red + 2 * green < 400 ? "white" : "black";
  });
  layer("values").data_source.data = { ...values, colour };
  layer("peaks").glyph.size = { value: Math.max(current.peaks.x.length > MANY_PEAKS ? 9 : 14, (7 * size) / width) };
  for (const [name, value] of Object.entries({ low, high })) {
    if (document.activeElement !== element(name)) element(name).value = Number(value.toPrecision(4));
  }
  element("automatic").disabled = !fixedLimits;
}

function fitContrast() {
  fixedLimits = null;
  element("contrast").value = 0;
}

let pointer;
const readPixel = oneAtATime(async () => {
  if (!current) return;
  const { text } = await requestJson("pixel.json", { image: current.image, ...pointer });
  element("pixel").textContent = text || "\u00a0";
});

function showLayers() {
  for (const [box, names] of Object.entries(LAYERS)) {
    for (const name of names) layer(name).visible = element(`show-${box}`).checked;
  }
  loadTile();
}

function changeOrder(places) {
  const among = element("among");
  among.selectedIndex = (among.selectedIndex + places + among.length) % among.length;
  const isRanked = /^(closest|strongest)/.test(among.value);
  if (element("follow").checked && !isRanked) return jump(-1);
  element("follow").checked = false;
  if (isRanked || !current) jump(1);
  else step(1);
}

function fitToWindow() {
  const [share, room] = element("large").checked ? [0.66, ROOM_FOR_KEYS] : [0.46, ROOM_FOR_TEXT];
  const across = innerWidth > 900 ? share * innerWidth : innerWidth - 80;
  side = Math.round(Math.min(Math.max(Math.min(innerHeight - room, across), 440), 2048));
  element("browser").style.setProperty("--side", `${side}px`);
  plot.setv({ frame_width: side, frame_height: side });
  loadTile();
}

const KEYS = {
  ArrowLeft: () => step(-1),
  ArrowRight: () => step(1),
  ArrowUp: () => changeOrder(-1),
  ArrowDown: () => changeOrder(1),
  Home: () => jump(1),
  End: () => jump(-1),
  "+": () => zoom(0.5),
  "-": () => zoom(2),
  0: () => current && showAll(current.window),
};

function listen() {
  const on = (id, event, action) => element(id).addEventListener(event, action);
  on("previous", "click", () => step(-1));
  on("next", "click", () => step(1));
  on("more", "click", () => choose(current.image, "1"));
  on("among", "change", () => changeOrder(0));
  on("follow", "change", ({ target }) => target.checked && jump(-1));
  on("number", "change", ({ target }) => /^\d+$/.test(target.value) && choose(target.value));
  on("contrast", "input", ({ target }) => {
    const [low, high] = tile?.limits ?? [0, 1];
    fixedLimits = [low, low + (high - low) * 10 ** -target.value];
  });
  const limits = ["low", "high"];
  for (const id of limits) on(id, "input", () => (fixedLimits = limits.map((own) => Number(element(own).value))));
  on("automatic", "click", fitContrast);
  for (const id of ["contrast", "low", "high", "logarithmic", "colours"]) on(id, "input", paint);
  on("automatic", "click", paint);
  for (const box of Object.keys(LAYERS)) on(`show-${box}`, "change", showLayers);
  // A control that has been used gives the arrow keys back.
  on("browser", "change", ({ target }) => target.matches("select, #number, #contrast") && target.blur());
  document.addEventListener("keydown", (event) => {
    const isTyping = event.target.matches("[type=number], [type=range], select");
    if (isTyping || !KEYS[event.key] || event.ctrlKey || event.altKey || event.metaKey) return;
    event.preventDefault();
    event.stopPropagation(); // a chart that was clicked must not move too
    KEYS[event.key]();
  }, { capture: true });
  on("large", "change", fitToWindow);
  addEventListener("resize", fitToWindow);
  for (const range of [plot.x_range, plot.y_range]) range.change.connect(() => setTimeout(loadTile));
  plot.on_event("doubletap", KEYS[0]);
  plot.on_event("mousemove", ({ x, y }) => {
    pointer = { x, y };
    if (Number.isFinite(x + y)) readPixel();
  });
}

const isReady = embed(JSON.parse(element("browser").dataset.plot), element("frame")).then(({ model }) => {
  plot = model;
  fitToWindow();
  showLayers();
  listen();
});

document.addEventListener("choose", ({ detail }) => isReady.then(() => choose(detail)));
document.addEventListener("update", async ({ detail: { orders, first, running, logarithmic } }) => {
  await isReady;
  const among = element("among"), follow = element("follow"), asked = location.hash.slice(1);
  const isNew = !among.length;
  if (String([...among.options].map(({ value }) => value)) !== String(orders)) {
    among.replaceChildren(...orders.map((name) => new Option(name, name, false, name === first)));
  }
  if (isNew) [follow.checked, element("logarithmic").checked] = [running && !asked, logarithmic];
  follow.parentElement.hidden = !running;
  if (follow.checked) jump(-1);
  else if (!current && !asked) jump(1);
  else if (!current || !running) choose(current?.image ?? asked);
});
