"""Prints known counts as perf stat would, in any format and locale."""

from dataclasses import dataclass

from itlbprof.perf.stat.output import parse_stat


@dataclass(frozen=True)
class Locale:
    grouping: str
    decimal: str
    sizes: tuple[int, int] = (3, 3)  # of the last group, and of the others

    def plain(self, value, decimals):
        return f"{value:.{decimals}f}".replace(".", self.decimal)

    def grouped(self, value, decimals):
        whole, _, fraction = f"{value:.{decimals}f}".partition(".")
        groups, size = [], self.sizes[0]
        while whole:
            groups.insert(0, whole[-size:])
            whole, size = whole[:-size], self.sizes[1]
        return self.grouping.join(groups) + (self.decimal + fraction if fraction else "")


LOCALES = {
    "C": Locale("", "."),
    "en_US": Locale(",", "."),
    "de_DE": Locale(".", ","),
    "fr_FR": Locale("\u202f", ","),
    "fr_FR of old": Locale(" ", ","),
    "ru_RU": Locale("\xa0", ","),
    "de_CH": Locale("\u2019", "."),
    "de_CH of old": Locale("'", "."),
    "pt_PT": Locale("", ","),
    "en_IN": Locale(",", ".", (3, 2)),
    "cmn_TW": Locale(",", ".", (4, 4)),
}


@dataclass(frozen=True)
class Line:
    event: str
    value: float | None
    running: float = 100.0
    time: float | None = None
    place: tuple[str, ...] = ()  # such as ("CPU3",) or ("S0-D0-C1", "2")

    @property
    def unit(self):
        return "msec" if "clock" in self.event else ""

    def spelled(self, spell, decimals=None):
        decimals = (2 if self.unit else 0) if decimals is None else decimals
        return "<not counted>" if self.value is None else spell(self.value, decimals)

    @property
    def leading(self):
        return [*([f"{self.time:16.9f}"] if self.time else []), *self.place]


def as_text(lines, locale):
    rows = [
        " ".join([*line.leading, f"{line.spelled(locale.grouped):>18}", f"{line.unit:4}"])
        + f" {line.event:32} # {locale.plain(1.234, 3):>8} M/sec"
        + (f"  ({locale.plain(line.running, 2)}%)" if line.running < 100 else "")
        for line in lines
    ]
    if lines[0].time:
        return "\n".join(["#           time             counts unit events", *rows, ""])
    footer = f"{locale.plain(2.5, 9):>18} seconds time elapsed"
    return "\n".join(["", " Performance counter stats for './app 1':", "", *rows, "", footer, ""])


def as_separated(lines, locale, separator):
    def fields(line):
        running = ["1000000", locale.plain(line.running, 2), locale.plain(1.234, 3), "M/sec"]
        return [*line.leading, line.spelled(locale.plain), line.unit, line.event, *running]

    return "".join(separator.join(fields(line)) + "\n" for line in lines)


def as_json(lines, locale):
    def pairs(line):
        if line.time:
            yield f'"interval" : {line.time:.9f}'
        if line.place:
            yield f'"cpu" : "{line.place[0]}"'
        yield f'"counter-value" : "{line.spelled(locale.plain, 6)}", "unit" : "{line.unit}"'
        yield f'"event" : "{line.event}", "event-runtime" : 1000000'
        yield f'"pcnt-running" : {locale.plain(line.running, 2)}'

    return "".join("{" + ", ".join(pairs(line)) + "}\n" for line in lines)


def totals(text):
    return {count.event: count.value for count in parse_stat(text, "pasted").counting.counts}
