"""Parses CrystFEL geometry files. It insists only on what hit finding needs: where each panel lies."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mpfast.detector import Panel
from mpfast.errors import InputError
from mpfast.readers.source import EV_METRES, locate_file, positive
from mpfast.support.text_files import text_lines

Dims = tuple[str | int, ...]
Flag = tuple[str, float]  # a key such as flag_morethan, and its value

MAX_BYTES = 4 << 20
MAX_PANELS = 2048
MAX_REGIONS = 10_000
MAX_FLAGS = 16  # of one kind, in a panel
MAX_COORDINATE = 10**9
UNITS = {
    "clen": {"m": 1.0, "mm": 1e-3},
    "detector_shift_x": {"m": 1.0, "mm": 1e-3},
    "detector_shift_y": {"m": 1.0, "mm": 1e-3},
    "wavelength": {"m": 1.0, "A": 1e-10},
    "photon_energy": {"eV": 1.0, "keV": 1e3},
    "electron_voltage": {"V": 1.0, "kV": 1e3},
}
SENSOR_COMMENT = "; sensor: "  # CrystFEL has no key for it
PLACEHOLDER = "must be replaced"
BEAM_KEYS = ("wavelength", "photon_energy", "electron_voltage")
_MASK_ALIASES = {"mask": "data", "mask_file": "file", "mask_good": "goodbits", "mask_bad": "badbits"}
_IGNORED = re.compile(r"rigid_group.*|peak_list(_type)?|saturation_map(_file)?|badrow_direction|"
                      r"photon_energy_(scale|bandwidth)|peak_info_location")  # fmt: skip
_NUMBER = r"(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?)"  # matches one way only, or a direction would take for ever


@dataclass(frozen=True)
class Quantity:
    """A distance or beam setting: a number, or the dataset that holds it."""

    key: str
    value: float | str
    unit: str

    def resolve(self, beam_values: dict[str, float]) -> float | None:
        """Returns the length, or the wavelength that the beam setting stands for, in metres, or None if unknown."""
        number = beam_values.get(value_key(self.value)) if isinstance(self.value, str) else self.value
        if number is None or not math.isfinite(number):
            return None
        number *= UNITS[self.key][self.unit]
        if self.key not in BEAM_KEYS:
            return number
        if number <= 0:
            return None
        if self.key == "electron_voltage":
            return EV_METRES / math.sqrt(number * (number + 2 * 510998.95))
        return EV_METRES / number if self.key == "photon_energy" else number


@dataclass(frozen=True)
class MaskSpec:
    """A mask that a geometry names. A pixel is good if it has all of `good_bits` and none of `bad_bits`."""

    location: str
    file: Path | None  # None: in the data file
    good_bits: int
    bad_bits: int


@dataclass(frozen=True)
class PanelSpec:
    """A panel as a geometry file describes it. Its `rows` count from the top of its module."""

    name: str
    rows: range
    columns: range
    corner: tuple[float, float]
    ss: tuple[float, float, float] = (0.0, 1.0, 0.0)
    fs: tuple[float, float, float] = (1.0, 0.0, 0.0)
    data: str | None = None
    dims: Dims | None = None
    masks: tuple[MaskSpec, ...] = ()
    flags: tuple[Flag, ...] = ()
    numbers: dict[str, float] = field(default_factory=dict)  # res, coffset, gain, no_index, mask_edge_pixels, max_adu
    row_offset: int = 0  # the slab row at which the panel's module starts

    @property
    def module(self) -> tuple[int, ...]:
        """The indices that select the panel's module in the data: the numbers among its `dim` lines."""
        return tuple(dim for dim in self.dims or () if isinstance(dim, int))

    @property
    def area(self) -> tuple[slice, slice]:
        """The rows and columns that the panel takes in the slab."""
        top = self.row_offset
        return slice(top + self.rows.start, top + self.rows.stop), slice(self.columns.start, self.columns.stop)

    def as_panel(self) -> Panel:
        rows = self.area[0]
        return Panel(range(rows.start, rows.stop), self.columns, self.corner, self.ss, self.fs)


@dataclass(frozen=True)
class BadRegion:
    """A rectangle of pixels to ignore."""

    name: str
    limits: dict[str, float]  # min_x ... max_y about the beam, or min_fs ... max_ss in the data
    panel: str | None = None


@dataclass(frozen=True)
class GeometryFile:
    """What a geometry says. Its `path` is None if it was made from a data file's own description."""

    path: Path | None
    panels: tuple[PanelSpec, ...]
    bad_regions: tuple[BadRegion, ...] = ()
    quantities: dict[str, Quantity] = field(default_factory=dict)  # clen, detector shifts, and "beam"
    verbatim: dict[str, str] = field(default_factory=dict)  # groups and bandwidth, which only CrystFEL uses
    notes: tuple[str, ...] = ()
    modules_unplaced: bool = False  # there are several, and nothing says where they lie
    beam_unknown: bool = False  # nothing says where the beam is, so it is taken to be at the centre
    sensor: tuple[str, float] | None = None  # its material and thickness, from a comment that mpfast wrote


def value_key(location: str) -> str:
    """Returns the path under which a dataset's value is saved beside the frames. A `%` becomes `event` there."""
    return "/" + location.replace("%", "event").lstrip("/")


def placeholder(key: str, value: object) -> str:
    """Returns a line for a value that CrystFEL needs and the input did not state.

    The line repeats the value in a comment. Once the user has changed the value, `read_geometry` takes it as stated.
    """
    return f"{key} = {value} ; unknown: {value} {PLACEHOLDER}"


def read_geometry(path: Path, with_placeholders: bool = False) -> GeometryFile:
    """Reads a geometry file. An `InputError` names the line at fault.

    A placeholder that is still unchanged counts as unknown, unless `with_placeholders` is set.
    """
    try:
        lines = list(text_lines(path, MAX_BYTES, errors="replace"))
    except OSError as error:
        raise InputError(f"{path}: cannot read the geometry: {error.strerror}") from error
    parser = _Parser(path)
    sensor = re.search(rf"^{SENSOR_COMMENT}(\w+) ({_NUMBER}) m$", "".join(lines), re.MULTILINE)
    for number, line in enumerate(lines, 1):
        spaced = " ".join(line.split())
        key, _, value = spaced.partition(" ;")[0].partition(" = ")
        if not with_placeholders and spaced == placeholder(key, value):
            parser.beam_unknown |= "/corner_" in key
            if "/" not in key:
                continue
        if line := line.partition(";")[0].strip():
            try:
                parser.read_line(line)
            except ValueError as error:
                raise InputError(f"{path}, line {number}: {error}: {line[:80]!r}") from error
    try:
        return replace(parser.finish(), sensor=(sensor[1], float(sensor[2])) if sensor else None)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error


def _number(text: str) -> float:
    if not re.fullmatch(f"[+-]?{_NUMBER}", text) or not math.isfinite(float(text)):
        raise ValueError("expected a number")
    return float(text)


def _coordinate(text: str) -> float:
    if abs(number := _number(text)) > MAX_COORDINATE:
        raise ValueError(f"the number is past the limit of {MAX_COORDINATE:,}")
    return number


def _index(text: str, read: Callable[[str], float] = _coordinate) -> int:
    if not (number := read(text)).is_integer() or number < 0:
        raise ValueError("expected a whole number, zero or more")
    return int(number)


def _bits(text: str) -> int:
    return int(text, 16) if text.lower().startswith("0x") else _index(text, _number)


def _vector(text: str) -> tuple[float, ...]:
    term = f"([+-]?)({_NUMBER})?([xyz])"
    text = "".join(text.lower().split())
    if not re.fullmatch(f"(?:{term})+", text):
        raise ValueError("expected a direction such as +0.5x -0.866y")
    terms = [(_coordinate(sign + (size or "1")), along) for sign, size, along in re.findall(term, text)]
    return tuple(sum(size for size, along in terms if along == axis) for axis in "xyz")


def _quantity(key: str, text: str) -> Quantity | None:
    if "$" in text:  # a template's variable, which matters only if the value is needed
        return None
    if match := re.fullmatch(rf"([+-]?{_NUMBER})\s*(\S*)", text):
        value: float | str = _number(match[1])
        unit = match[2] or ("eV" if key == "photon_energy" else "" if key in BEAM_KEYS else "m")
    elif re.match(r"[/%A-Za-z_]", text):
        value, *words = text.split()
        unit = " ".join(words) or {"photon_energy": "eV", "detector_shift_x": "m", "detector_shift_y": "m"}.get(
            key, "mm"
        )
    else:
        raise ValueError("expected a number or dataset")
    for known in UNITS[key]:
        if known.lower() == unit.lower():
            return Quantity(key, value, known)
    raise ValueError(f"expected a number or dataset, then {' or '.join(UNITS[key])}")


_NUMBERS = ("res", "coffset", "adu_per_photon", "adu_per_eV", "mask_edge_pixels", "no_index", "max_adu")
_FLAGS = ("flag_equal", "flag_lessthan", "flag_morethan")
_FIELDS: dict[str, Callable[[str], Any]] = {
    r"(min|max)_(fs|ss)|mask_edge_pixels": _index,
    r"corner_[xy]|coffset": _coordinate,
    r"res|adu_per_(photon|eV)|flag_(equal|lessthan|morethan)|max_adu": _number,
    r"fs|ss": _vector,
    r"data|mask\d_(data|file)": str,
    r"mask\d_(good|bad)bits": _bits,
    r"dim\d\d?": lambda text: text.lower() if text.lower() in ("%", "ss", "fs") else _index(text),
    r"no_index": lambda text: int(text.lower() == "true" or (text.lower() != "false" and _number(text) != 0)),
}


class _Parser:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.defaults: dict[str, Any] = {}
        self.unused_defaults: list[str] = []
        self.panels: dict[str, dict[str, Any]] = {}
        self.regions: dict[str, dict[str, Any]] = {}
        self.quantities: dict[str, Quantity] = {}
        self.verbatim: dict[str, str] = {}
        self.unknown: dict[str, None] = {}
        self.beam_unknown = False

    def read_line(self, line: str) -> None:
        name, equals, value = (part.strip() for part in line.partition("="))
        owner, _, spelled = name.rpartition("/")
        key = spelled.lower().replace("per_ev", "per_eV")
        if not equals or not value or not re.fullmatch(r"[!-~]+", name):
            raise ValueError("expected 'key = value' as in a CrystFEL geometry, in UTF-8")
        if owner.lower().startswith("bad"):
            if not re.fullmatch(r"panel|(min|max)_(x|y|fs|ss)", key):
                raise ValueError("a bad region has no such key")
            self.regions.setdefault("bad" + owner[3:], {})[key] = value if key == "panel" else _coordinate(value)
            if len(self.regions) > MAX_REGIONS:
                raise ValueError(f"past the limit of {MAX_REGIONS:,} bad regions")
        elif key in UNITS:  # older files give clen for each panel
            if quantity := _quantity(key, value):
                if owner and self.quantities.get(key, quantity) != quantity:
                    raise ValueError("panels share one clen; give their differences as coffset")
                self.quantities["beam" if key in BEAM_KEYS else key] = quantity
        elif not owner and (key.startswith("group_") or key == "bandwidth"):
            self.verbatim[key if key == "bandwidth" else "group_" + spelled[6:]] = value
        elif _IGNORED.fullmatch(key):
            pass
        elif owner:
            if owner not in self.panels:
                if len(self.panels) == MAX_PANELS:
                    raise ValueError(f"past the limit of {MAX_PANELS:,} panels")
                self.panels[owner] = dict(self.defaults)
                self.unused_defaults.clear()
            self._set(self.panels[owner], key, value)
        else:
            self._set(self.defaults, key, value)
            self.unused_defaults.append(key)

    def _set(self, fields: dict[str, Any], key: str, text: str) -> None:
        key = f"mask0_{_MASK_ALIASES[key]}" if key in _MASK_ALIASES else key
        convert = next((convert for pattern, convert in _FIELDS.items() if re.fullmatch(pattern, key)), None)
        if convert is None:
            self.unknown[key] = None
        elif "$" in text and key in ("coffset", "res", "adu_per_photon", "adu_per_eV"):
            self.unknown[f"{key} = {text}"] = None
        elif key.startswith("flag_"):
            fields[key] = tuple(dict.fromkeys((*fields.get(key, ()), convert(text))))
            if len(fields[key]) > MAX_FLAGS:
                raise ValueError(f"past the limit of {MAX_FLAGS} values of {key}")
        else:
            if key.startswith("adu_per"):
                fields.pop("adu_per_eV" if key == "adu_per_photon" else "adu_per_photon", None)
            fields[key] = convert(text)

    def finish(self) -> GeometryFile:
        if not self.panels:
            raise ValueError("no panels are defined, so this is not a CrystFEL geometry")
        if unused := [key for key in self.unused_defaults if key not in self.unknown]:
            raise ValueError(f"'{unused[0]}' comes after the last panel, so it applies to none; move it above them")
        panels = tuple(self._panel(name, fields) for name, fields in self.panels.items())
        regions = tuple(self._region(name, fields) for name, fields in self.regions.items())
        notes = (f"{self.path}: ignored {', '.join(self.unknown)}",) if self.unknown else ()
        return GeometryFile(
            self.path, panels, regions, self.quantities, self.verbatim, notes, beam_unknown=self.beam_unknown
        )

    def _panel(self, name: str, fields: dict[str, Any]) -> PanelSpec:
        needed = ("min_ss", "max_ss", "min_fs", "max_fs", "corner_x", "corner_y", "ss", "fs")
        if missing := [key for key in needed if key not in fields]:
            raise ValueError(f"panel {name} lacks {', '.join(missing)}")
        rows, columns = (range(fields[f"min_{axis}"], fields[f"max_{axis}"] + 1) for axis in ("ss", "fs"))
        if not rows or not columns:
            raise ValueError(f"panel {name} has a maximum below its minimum")
        if "res" in fields and not positive(fields["res"]):
            raise ValueError(f"panel {name} needs a positive res")
        dims: Dims | None = None
        if stated := {int(key[3:]): value for key, value in fields.items() if key.startswith("dim")}:
            axes = {0: "ss", 1: "fs"} | stated
            dims = tuple(axes.get(axis, "?") for axis in range(len(axes)))
            if [dim for dim in dims if dim in ("ss", "fs", "?")] != ["ss", "fs"]:
                raise ValueError(f"panel {name}: dim0, dim1, ... must name ss once and then fs once, with no gaps")
        masks = []
        for slot in sorted({key[:6] for key in fields if re.match(r"mask\d_", key)}):
            if slot + "data" not in fields:
                if slot + "file" in fields:
                    raise ValueError(f"panel {name} names a mask file but not its dataset, {slot}data")
                continue
            file = locate_file(fields[slot + "file"], self.path) if slot + "file" in fields else None
            good, bad = fields.get(slot + "goodbits", 0), fields.get(slot + "badbits", 0)
            masks.append(MaskSpec(fields[slot + "data"], file, good, bad))
        flags = tuple((key, value) for key in _FLAGS for value in fields.get(key, ()))
        numbers = {key: fields[key] for key in _NUMBERS if key in fields}
        corner = fields["corner_x"], fields["corner_y"]
        data = fields.get("data")
        return PanelSpec(name, rows, columns, corner, fields["ss"], fields["fs"], data, dims, (*masks,), flags, numbers)

    def _region(self, name: str, limits: dict[str, Any]) -> BadRegion:
        panel = limits.pop("panel", None)
        in_data = any(key.endswith("s") for key in limits)
        needed = [f"{end}_{axis}" for axis in (("fs", "ss") if in_data else "xy") for end in ("min", "max")]
        if in_data:
            limits = {"min_fs": 0, "min_ss": 0} | limits
        if set(limits) != set(needed):
            raise ValueError(f"bad region {name} needs exactly {', '.join(needed)}")
        if panel is not None and panel not in self.panels:
            raise ValueError(f"bad region {name} names panel {panel}, which is not defined")
        return BadRegion(name, limits, panel)
