// Fills a page with the sections that the server makes, and keeps them up to date.
// Text goes in as text. Only a section's `html` is markup, and the server's templates have escaped all that is in it.
"use strict";

const POLL_MILLISECONDS = 1500;
const address = new URLSearchParams(location.search);
const run = address.get("run") ?? "";
const element = (id) => document.getElementById(id);
const shown = new Map(); // for each section's key: its element, its plot and how its table is sorted

function link(path, query) {
  return `${path}?${new URLSearchParams({ token: address.get("token"), run, ...query })}`;
}

async function request(path, query) {
  const reply = await fetch(link(path, query)).catch(() => {
    throw new Error("The viewer does not answer. It may have ended, or the tunnel may be down.");
  });
  if (reply.status === 403) throw new Error("The viewer was started again: open the address that it printed.");
  if (!reply.ok) throw new Error((await reply.json()).problem);
  return reply;
}

const requestJson = async (path, query) => (await request(path, query)).json();
const announce = (name, detail) => document.dispatchEvent(new CustomEvent(name, { detail }));

async function embed(item, target) {
  const [view] = await Bokeh.embed.embed_item(item, target);
  await view.ready;
  return view;
}

function dispose(view) {
  const owner = view.model.document;
  view.remove();
  Bokeh.documents.splice(Bokeh.documents.indexOf(owner), 1);
}

function newSection(key) {
  const box = document.createElement("section");
  box.id = `section-${key}`;
  box.innerHTML = '<h2></h2><p class="hint"></p><div class="plot"></div><div class="content"></div>';
  return shown.set(key, { box }).get(key);
}

function isZoomed({ view, ranges }) {
  return view && String(rangesOf(view)) !== String(ranges);
}

const rangesOf = ({ model }) => [model.x_range, model.y_range].flatMap(({ start, end }) => [start, end]);

async function showSection(section, own) {
  const { box } = own;
  box.classList.toggle("wide", section.wide);
  box.classList.toggle("picks", section.picks);
  box.querySelector("h2").textContent = section.title;
  box.querySelector(".hint").textContent = section.hint;
  if (section.html !== own.html) {
    box.querySelector(".content").innerHTML = own.html = section.html;
    for (const name of box.querySelectorAll("a[data-run]")) name.href = link("", { run: name.dataset.run });
    sortTable(own);
  }
  if (!section.plot || section.plot.root_id === own.view?.model.id || isZoomed(own)) return;
  // The new plot is drawn out of sight, so that a live page does not flicker.
  const plots = box.querySelector(".plot");
  const target = plots.appendChild(document.createElement("div"));
  target.className = own.view ? "next" : "";
  const view = await embed(section.plot, target);
  for (const event of section.picks ? ["tap", "doubletap"] : []) {
    view.model.on_event(event, ({ x, y }) => pick(section.key, x, y).catch(showProblem));
  }
  if (own.view) dispose(own.view);
  while (plots.firstChild !== target) plots.firstChild.remove();
  target.className = "";
  Object.assign(own, { view, ranges: rangesOf(view) });
}

async function pick(section, x, y) {
  const { target } = await requestJson("pick.json", { section, x, y });
  if (target === null) return;
  if (run) announce("choose", String(target));
  else location.href = link("", { run: target });
}

function sortTable({ box, sorting }) {
  if (!sorting) return;
  const { column, sign } = sorting;
  const body = box.querySelector("tbody");
  const names = new Intl.Collator(undefined, { numeric: true });
  const compare = ({ cells: { [column]: one } }, { cells: { [column]: other } }) => {
    if (!("value" in one.dataset)) return sign * names.compare(one.textContent, other.textContent);
    const [a, b] = [one.dataset.value, other.dataset.value];
    return a === "" || b === "" ? (a === "") - (b === "") : sign * (a - b); // what is unknown comes last
  };
  body.append(...[...body.rows].sort(compare));
  for (const heading of box.querySelectorAll("th")) {
    heading.ariaSort = heading.cellIndex !== column ? null : sign > 0 ? "ascending" : "descending";
  }
}

function activate({ target }) {
  if (target.matches(".runs th")) {
    const own = [...shown.values()].find(({ box }) => box.contains(target));
    own.sorting = { column: target.cellIndex, sign: target.ariaSort === "ascending" ? -1 : 1 };
    sortTable(own);
  }
  const picture = target.closest("[data-image]");
  if (picture) announce("choose", picture.dataset.image);
}

function showProblem(error) {
  element("status").textContent = error.message;
}

async function showSections(sections) {
  for (const [key, { box, view }] of shown) {
    if (sections.some((section) => section.key === key)) continue;
    if (view) dispose(view);
    box.remove();
    shown.delete(key);
  }
  const owners = sections.map(({ key }) => shown.get(key) ?? newSection(key));
  const page = element("sections");
  owners.forEach(({ box }, place) => page.children[place] === box || page.insertBefore(box, page.children[place]));
  await Promise.all(sections.map((section, place) => showSection(section, owners[place])));
}

async function keepUpToDate() {
  for (let since = "", pause = 0, isPartial = false; ; await new Promise((wake) => setTimeout(wake, pause))) {
    pause = POLL_MILLISECONDS;
    if (document.hidden && since) continue;
    try {
      const page = await requestJson("page.json", { since });
      if (page.sections) {
        if (!isPartial) announce("update", page);
        await showSections(page.sections);
      }
      [since, isPartial] = [page.version, page.partial];
      if (isPartial) pause = 0;
      else document.body.dataset.version = since;
      element("status").textContent = isPartial ? "Reading…" : "";
    } catch (error) {
      showProblem(error);
    }
  }
}

Bokeh.set_log_level("warn");
element("sections").addEventListener("click", activate);
element("sections").addEventListener("keydown", (event) => event.key === "Enter" && activate(event));
document.addEventListener("DOMContentLoaded", keepUpToDate);
