"""The viewer's web server. It listens on loopback, answers only requests that carry its token, and only reads.

The token is in the address of every request. A cookie would not do: browsers send it to every port of a host, and so
to other users' servers on a shared node.
"""

import asyncio
import json
import math
import secrets
import threading
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic, sleep
from typing import Any

from bokeh.util.paths import static_path
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application, RequestHandler

from mpfast.errors import InputError, cause
from mpfast.report.page import render
from mpfast.view.listing import RunRow
from mpfast.view.pages import IDLE_SECONDS, Beamtime, ViewedRun
from mpfast.view.plots import frame_plot
from mpfast.view.tables import as_csv, printable

LOOPBACK = "127.0.0.1"
SCRIPTS = {f"/{name}": Path(__file__).with_name("static") / name for name in ("page.js", "frames.js")}
SCRIPTS["/bokeh.js"] = static_path() / "js" / "bokeh.min.js"
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data:; "
    "style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
SIDES = 16, 2048  # of an image on the screen, at least and at most
WINDOWS = 1, 1e7  # likewise of the part of the detector that it shows, in pixels

Reply = tuple[str, bytes]  # its type and its content


class ViewerHandler(RequestHandler):
    """Takes every request, so that none can get round the token."""

    def initialize(self, token: str, beamtime: Beamtime) -> None:
        self._token, self._beamtime = token, beamtime

    def set_default_headers(self) -> None:
        for name, value in HEADERS.items():
            self.set_header(name, value)

    def prepare(self) -> None:
        given = self.request.query_arguments.get("token", [b""])[-1]
        if not secrets.compare_digest(given, self._token.encode()):
            self.set_status(403)
            self.set_header("Content-Type", "text/plain; charset=utf-8")
            self.finish("Open the whole address that `mpfast view` printed, with its token.\n")

    def log_exception(self, *_: Any) -> None:
        """Tornado would log the request's address, which has the token."""

    async def get(self) -> None:
        routes: dict[str, Callable[[], Reply]] = dict.fromkeys(SCRIPTS, self._script) | {
            "/": self._html,
            "/runs.csv": self._csv,
            "/page.json": self._page,
            "/pick.json": self._pick,
            "/frame.json": self._frame,
            "/pixel.json": self._pixel,
            "/pixels": self._pixels,
        }
        if self.request.path not in routes:
            self.send_error(404)
            return
        deflates = "deflate" in self.request.headers.get("Accept-Encoding", "")
        status, kind, content = await asyncio.to_thread(self._answer, routes[self.request.path], deflates)
        self.set_status(status)
        self.set_header("Content-Type", kind)
        if self.request.path in SCRIPTS:  # their addresses change with the token
            self.set_header("Cache-Control", "private, max-age=86400")
        if deflates:
            self.set_header("Content-Encoding", "deflate")
        self.write(content)

    def _answer(self, route: Callable[[], Reply], deflates: bool) -> tuple[int, str, bytes]:
        try:
            status, (kind, content) = 200, route()
        except Exception as error:  # a damaged file can make a reader raise anything, and the other runs go on
            status, (kind, content) = 400, _json({"problem": printable(cause(error))})
        return status, kind, zlib.compress(content, 1) if deflates else content  # an SSH tunnel may be slow

    def _text(self, name: str) -> str:
        return self.get_query_argument(name, "")

    def _number(self, name: str, low: float = -WINDOWS[1], high: float = WINDOWS[1]) -> float:
        if not (math.isfinite(value := float(self._text(name))) and low <= value <= high):
            raise InputError(f"{name} must be from {low:g} to {high:g}")
        return value

    def _script(self) -> Reply:
        return "text/javascript; charset=utf-8", SCRIPTS[self.request.path].read_bytes()

    def _html(self) -> Reply:
        key = self._text("run")
        title = printable(self._beamtime.found(key).name) if key else "Runs"
        page = render("viewer.html", title=title, run=key, token=self._token, frame_plot=key and frame_plot())
        threading.Thread(target=self._prepare_page, args=[key], daemon=True).start()
        return "text/html; charset=utf-8", page.encode()

    def _prepare_page(self, key: str) -> None:
        """Makes a page's content while the browser loads its scripts."""
        with suppress(Exception):  # the browser's own request will meet it again
            is_partial = True
            while is_partial:
                with self._beamtime.page(key) as page:
                    is_partial = page.content("", 0)["partial"]
                sleep(0.005)  # lets a request that is waiting have the page

    def _csv(self) -> Reply:
        with self._beamtime.page("") as page:
            page.content("")
            return "text/csv; charset=utf-8", as_csv(RunRow, [run.row for run in page.runs]).encode()

    def _page(self) -> Reply:
        with self._beamtime.page(self._text("run")) as page:
            return _json(page.content(self._text("since"), 0))

    def _pick(self) -> Reply:
        with self._beamtime.page(self._text("run")) as page:
            page.content("", 0)
            target = page.sections[self._text("section")].nearest(
                *(self._number(own, -math.inf, math.inf) for own in "xy")
            )
        return _json({"target": target if target is None or isinstance(target, str) else int(target)})

    def _frame(self) -> Reply:
        """Describes the `image`, or the frame that is some `steps` from it `among` the hits or the like."""
        image, among, steps = self._text("image"), self._text("among"), int(self._text("steps") or 0)
        with self._beamtime.page(self._text("run") or "none") as page:
            browser = _browser_of(page)
            if steps:
                image = str(browser.step(among, int(image) if image.isdecimal() else None, steps))
            if image.isdecimal():
                return _json(browser.describe_frame(int(image), among))
            return _json(browser.describe_map(image, bool(self._text("more"))))

    def _pixel(self) -> Reply:
        with self._beamtime.page(self._text("run") or "none") as page:
            image, _ = _browser_of(page).image(self._text("image"))
            return _json({"text": image.describe_pixel(self._number("x"), self._number("y"))})

    def _pixels(self) -> Reply:
        width, side = self._number("width", *WINDOWS), int(self._number("side", *SIDES))
        window = self._number("left"), self._number("top"), width, width
        with self._beamtime.page(self._text("run") or "none") as page:
            image, _ = _browser_of(page).image(self._text("image"))
            return "application/octet-stream", image.view(window, side, masked=self._text("mask") != "0")


def _browser_of(run: ViewedRun) -> Any:
    run.last_used = monotonic()
    return run.browser()


def _json(content: object) -> Reply:
    return "application/json", json.dumps(content).encode()


def serve(roots: Sequence[Path], port: int, on_ready: Callable[[str], None]) -> None:
    """Serves the result folders below the `roots` until it is interrupted. `on_ready` is given the address to open."""
    beamtime, token = Beamtime(roots), secrets.token_urlsafe(24)
    try:
        sockets = bind_sockets(port, LOOPBACK)
    except OSError as error:
        raise InputError(f"cannot listen on port {port}: {cause(error)}; choose another with --port") from error

    async def listen() -> None:
        handlers: Any = [(r".*", ViewerHandler, {"token": token, "beamtime": beamtime})]
        HTTPServer(Application(handlers, log_function=lambda _: None), max_body_size=1 << 10).add_sockets(sockets)
        on_ready(f"http://{LOOPBACK}:{sockets[0].getsockname()[1]}/?token={token}")
        while True:
            await asyncio.sleep(IDLE_SECONDS)
            await asyncio.to_thread(beamtime.close_idle_files)

    asyncio.run(listen())
