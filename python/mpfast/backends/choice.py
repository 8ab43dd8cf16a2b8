"""Chooses the backend for a job, and puts a device under guard."""

from contextlib import suppress

from mpfast.backends import DEVICES, open_backend
from mpfast.backends.guarded import GuardedBackend
from mpfast.backends.interface import Backend
from mpfast.backends.options import DeviceOptions
from mpfast.backends.verify import self_test
from mpfast.errors import DeviceError, InputError, NoDevice

PREFERRED = ("fpga", "gpu")
NO_DEVICE = "no card or GPU is set up here"


def choose_backend(
    name: str,
    threads: int = 1,
    options: DeviceOptions = DeviceOptions(),  # noqa: B008 (frozen)
    rule: str | None = None,
    depth: int = 0,
    packets: bool = False,
) -> tuple[Backend, str]:
    """Return a backend that has this `rule` and a median of this `depth`, and the reason for choosing it.

    For "auto", the reason names each device that is present but was passed over.
    With `packets`, a card that was asked for takes them itself, if it can.
    """
    if name in DEVICES:
        device = _open_for(name, threads, options, rule, depth, packets)
        return _guard(device, threads, options), "it was asked for"
    if name != "auto":
        return open_backend(name, threads), "it was asked for"
    if options.xclbin:
        return choose_backend("fpga", threads, options, rule, depth, packets)
    passed_over = []
    for candidate in PREFERRED:
        try:
            device = _open_for(candidate, threads, options, rule, depth)
            if device.bits < 16:
                raise InputError(f"{device.description} has 8-bit kernels, which most frames do not fit")
            if difference := self_test(device):
                raise DeviceError(f"it failed the self-test: {difference}")
        except NoDevice:
            continue
        except (InputError, DeviceError) as error:
            passed_over.append(f"not {candidate}: {error}")
        else:
            return _guard(device, threads, options), "; ".join(["it passed the self-test", *passed_over])
    return open_backend("cpu", threads), "; ".join(passed_over) or NO_DEVICE


def best_present(options: DeviceOptions) -> Backend:
    """Open the backend that `auto` would try first, without a self-test and without the CPU to take over."""
    if options.xclbin:
        return open_backend("fpga", 1, options)
    for candidate in PREFERRED:
        with suppress(InputError):
            return open_backend(candidate, 1, options)
    return open_backend("cpu")


def _open_for(
    name: str, threads: int, options: DeviceOptions, rule: str | None, depth: int, packets: bool = False
) -> Backend:
    device = open_backend(name, threads, options)
    if packets and rule:
        device = device.for_packets(rule)
    if rule and rule not in device.rules:
        raise InputError(f"{device.description} has no kernel for the {rule} rule; build or choose one that has")
    if depth > device.max_depth:
        raise InputError(
            f"{device.description} takes the median of up to {device.max_depth} frames, not {depth}; "
            "build a deeper median kernel, or lower --background-depth"
        )
    return device


def _guard(device: Backend, threads: int, options: DeviceOptions) -> Backend:
    return GuardedBackend(device, open_backend("cpu", threads), options.cross_check)
