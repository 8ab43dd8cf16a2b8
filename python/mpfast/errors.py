"""The ways in which a job fails. Each message names the file or device, and the cause."""


class InputError(ValueError):
    """The job cannot start with this input or option (exit status 2)."""


class AllDropped(InputError):
    """The input is a reduced copy that has none of its frames left."""


class NoDevice(InputError):
    """This machine has no card or GPU, or no software for one, which is usual and needs no mention."""


class UnreadableFrame(Exception):
    """One frame cannot be read. It becomes `unjudged` and the run goes on (exit status 1)."""


class DeviceError(Exception):
    """A card or GPU failed, or gave a result that cannot be right. The CPU does its work again."""


def cause(error: Exception) -> str:
    """Return what went wrong as one line, without the file name that an `OSError` adds."""
    return " ".join((getattr(error, "strerror", None) or str(error) or type(error).__name__).split())
