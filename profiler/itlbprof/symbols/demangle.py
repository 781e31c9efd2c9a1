"""C++ and Rust names, spelled as `perf report` spells them: no parameters, no return type."""

import re

from pydemumble import demangle as demumble  # type: ignore[import-untyped]

_LONGEST = 8192  # the demangler recurses once for each level of nesting
_OPERATOR = r"\boperator(?:\(\)|<=>|<<=?|>>=?|->\*?|[<>]=?| (?:new|delete)(?:\[])?| )"
_TOKEN = re.compile(rf"{_OPERATOR}|->|[<>(){{}}\[\] ]")
_PREFIX = re.compile(r"(?:[a-zA-Z-]+ )+(?:to|for) ")  # as in "non-virtual thunk to "
_RUST = re.compile(r"^_R|17h[0-9a-f]{16}E")


def _without_parameters(name: str) -> str:
    close = name.rfind(")")
    if name[close + 1 :].strip(" &constvlaier"):  # more than const, volatile, restrict or &
        return name
    start = name.rfind("(", 0, close)
    while start > 0 and name.count("(", start) < name.count(")", start):
        start = name.rfind("(", 0, start)
    return name[:start] if start > 0 else name


def _without_return_type(name: str) -> str:
    """Only a template's name is mangled with one, and a space outside all brackets ends it."""
    if not name.endswith(">") or _PREFIX.match(name):
        return name
    depth = start = 0
    for token in _TOKEN.finditer(name):
        text = token.group()
        if depth == 0 and text.startswith("operator"):
            break
        depth += (text in "<({[") - (text in ">)}]")
        if depth == 0 and text == " " and not name.startswith("const::", token.end()):
            start = token.end()
    return name[start:]


def demangle(symbol: str) -> str:
    """The symbol itself if it is not mangled."""
    if not symbol.startswith(("_Z", "_R")) or len(symbol) > _LONGEST or not symbol.isascii():
        return symbol
    mangled = symbol.partition("@")[0]
    if _RUST.search(symbol):
        name: str = demumble(mangled.partition(".llvm.")[0])
    else:
        name = _without_return_type(_without_parameters(demumble(mangled.partition(".")[0])))
    return name + "@plt" * symbol.endswith("@plt") if name else symbol
