"""C++ and Rust names, spelled as `perf report` spells them: no parameters, no return type."""

import re

_LONGEST = 8192  # the demangler recurses once for each level of nesting
_OPERATOR = r"\boperator(?:\(\)|<=>|<<=?|>>=?|->\*?|[<>]=?| (?:new|delete)(?:\[])?| )"
_TOKEN = re.compile(rf"{_OPERATOR}|->|[<>(){{}}\[\] ]")
_PREFIX = re.compile(r"(?:[a-zA-Z-]+ )+(?:to|for) ")  # as in "non-virtual thunk to "
_SUBSTITUTION = re.compile(r"S[0-9A-Z]*_")


def _without_parameters(name: str) -> str:
    depth = 0
    for at in range(name.rfind(")"), 0, -1):
        depth += (name[at] == ")") - (name[at] == "(")
        if depth == 0:
            only_qualifiers = re.fullmatch(r"[ a-z&]*", name[name.rfind(")") + 1 :])
            return name[:at] if only_qualifiers else name
    return name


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
    from pydemumble import demangle as demumble  # type: ignore[import-untyped]

    mangled = symbol.partition("@")[0]
    if symbol.startswith("_R") or re.search(r"17h[0-9a-f]{16}E", symbol):
        name: str = demumble(mangled.partition(".llvm.")[0])
    else:
        name = _without_return_type(_without_parameters(demumble(mangled.partition(".")[0])))
    return name + "@plt" * symbol.endswith("@plt") if name else symbol
