"""Undoes what mail, tickets, chat and logs do to the lines of perf's output."""

import re

# No-break and thin spaces group French digits. The longer forms are UTF-8 read as Windows-1252.
_REPAIRS = {
    "\xe2\u20ac\xaf": " ",
    "\xe2\u20ac\u2122": "'",
    "\xc2\xa0": " ",
    **dict.fromkeys(("\xa0", "\udca0", "\u2007", "\u2009", "\u202f", "&nbsp;"), " "),
    **dict.fromkeys(("\u200b", "\u200e", "\u200f", "**", "{code}", "{noformat}"), ""),
    **dict.fromkeys(("<pre>", "</pre>", "<code>", "</code>", "<br>"), ""),
    **dict.fromkeys(("\u201c", "\u201d", "&quot;"), '"'),
    **dict(zip(map(chr, range(0xFF0C, 0xFF1A)), ",-./0123456789", strict=True)),  # full width
    "^C": "",  # the terminal's echo of Ctrl-C, which perf's next line follows at once
    "\udc92": "'",
    "&lt;": "<",
    "&gt;": ">",
    "&#39;": "'",
}
_DAMAGE = re.compile("|".join(map(re.escape, _REPAIRS)))
_LOG_STAMP = (
    r"\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.,:+Z-]*\]?"
    r"|\[\d\d:\d\d:\d\d[\d.]*\]"
    r"|[A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d \S+ \S+:"
)
_QUOTING = re.compile(rf"(?:{_LOG_STAMP})?(?: {{0,8}}(?:>|//+|`+|(?:[|*+;%]|--?)(?= )))*")


def repaired(text: str) -> str:
    return _DAMAGE.sub(lambda match: _REPAIRS[match.group()], text)


def unquoted(line: str) -> str:
    """Without a log's time stamp and the marks of a quotation or a code block."""
    match = _QUOTING.match(line)
    return line[match.end() if match else 0 :].rstrip("` ")
