"""Encodes an event's name with libpfm4, which distributions build perf without."""

import ctypes
import os
import struct
from functools import cache

_USER_AND_KERNEL = 0x9
_OS_PERF_EVENT = 1
_PERF_TYPE_RAW = 4
_ATTR_BYTES = 512  # more than any perf_event_attr
_CONFIG1_OFFSET = 56
_ABSENT_CPUS = "LIBPFM_ENCODE_INACTIVE"
_X86_FIELDS = {"edge": (18, 1), "any": (21, 1), "inv": (23, 1), "cmask": (24, 0xFF)}


class _Request(ctypes.Structure):
    """pfm_perf_encode_arg_t"""

    _fields_ = (
        ("attr", ctypes.c_void_p),
        ("fstr", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
        *((name, ctypes.c_int) for name in ("idx", "cpu", "flags", "pad")),
    )


@cache
def _library() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL("libpfm.so.4")
    except OSError:
        return None
    # Only for the call, as the measured command must see our environment unchanged.
    ours = _ABSENT_CPUS not in os.environ
    os.environ.setdefault(_ABSENT_CPUS, "1")
    try:
        return library if library.pfm_initialize() == 0 else None
    finally:
        if ours:
            del os.environ[_ABSENT_CPUS]


def is_installed() -> bool:
    return _library() is not None


def encode(name: str) -> tuple[int, int] | None:
    """config and config1 of a core's event. `skx::NAME` works for a CPU that is not this one."""
    library = _library()
    if library is None or not name.isascii():
        return None
    attr = ctypes.create_string_buffer(_ATTR_BYTES)
    request = _Request(attr=ctypes.addressof(attr), size=ctypes.sizeof(_Request))
    arguments = (name.encode(), _USER_AND_KERNEL, _OS_PERF_EVENT, ctypes.byref(request))
    if library.pfm_get_os_event_encoding(*arguments) != 0:
        return None
    kind, _, config = struct.unpack_from("IIQ", attr)
    (config1,) = struct.unpack_from("Q", attr, _CONFIG1_OFFSET)
    return (config, config1) if kind == _PERF_TYPE_RAW else None


def perf_terms(code: tuple[int, int], x86: bool) -> tuple[tuple[str, int], ...]:
    """The same event in the fields of a PMU."""
    config, config1 = code
    terms = {"event": config}
    if x86:
        terms = {
            "event": config & 0xFF | (config >> 32 & 0xF) << 8,
            "umask": config >> 8 & 0xFF,
        }
        fields = {term: config >> bit & mask for term, (bit, mask) in _X86_FIELDS.items()}
        terms |= {term: value for term, value in fields.items() if value}
    return (*terms.items(), *([("config1", config1)] if config1 else []))
