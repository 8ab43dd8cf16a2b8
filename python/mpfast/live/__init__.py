"""Decides frames as they arrive, from a detector's stream or any iterator. `session.run_live` is the way in."""

from importlib.util import find_spec

from mpfast.errors import InputError


def require_extra(*modules: str) -> None:
    """Raises `InputError` if a package that this kind of stream needs is not installed."""
    if absent := [name for name in ("zmq", *(modules or ("cbor2", "lz4"))) if not find_spec(name)]:
        raise InputError(f"this stream needs {' and '.join(absent)}: pip install 'mpfast[live]'")
