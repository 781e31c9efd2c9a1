"""Groups the lines of `perf script` into samples, as a stream."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from itlbprof import limits
from itlbprof.errors import LimitError
from itlbprof.perf.script.fields import Frame, Head, page_size_in, read_frame, read_head
from itlbprof.perf.stat.pasted import unquoted

_LOST = re.compile(r"PERF_RECORD_LOST lost (\d{1,18})")
_MOST_COMMENTS = 10_000


@dataclass(slots=True)
class PrintedSample:
    head: Head
    chain: list[Frame] = field(default_factory=list)  # leaf first
    page_size: int = 0  # from the line that follows a chain


class ScriptReader:
    def __init__(self, source: str) -> None:
        self.source = source
        self.comments: list[str] = []
        self.lost = 0
        self.unread = 0
        self.first_unread = 0
        # Once a head has shown a time or an event, only such a line begins a sample.
        self._heads_are_evident = False
        self._read_frame = lru_cache(maxsize=1 << 18)(read_frame)

    def samples(self, lines: Iterable[str]) -> Iterator[PrintedSample]:
        sample: PrintedSample | None = None
        for number, line in enumerate(lines, 1):
            if sample and line[:1] == "\t" and (frame := self._read_frame(line)):
                sample.chain.append(frame)
                if len(sample.chain) > limits.STACK_DEPTH:
                    raise self._too_deep(number)
                continue
            following = self._after(sample, unquoted(line), number)
            if following is not sample:
                if sample and self._is_real(sample):
                    yield sample
                sample = following
        if sample and self._is_real(sample):
            yield sample

    def _too_deep(self, number: int) -> LimitError:
        return LimitError(
            f"{self.source}, line {number}: a call chain has over {limits.STACK_DEPTH:,} frames",
            fix="perf script --max-stack 1024",
        )

    def _is_real(self, sample: PrintedSample) -> bool:
        if self._heads_are_evident:
            return sample.head.is_evident
        return bool(sample.chain or sample.head.location)

    def _after(self, sample: PrintedSample | None, line: str, number: int) -> PrintedSample | None:
        """The sample that is open once this line has been read."""
        if not line or line.isspace():
            return sample if self._heads_are_evident else None
        if line.lstrip()[:2] in ("#", "# "):
            if len(self.comments) < _MOST_COMMENTS:
                self.comments.append(line.lstrip())
            return sample
        if "PERF_RECORD_" in line:
            self.lost += sum(map(int, _LOST.findall(line)))
            return None
        head = None if "\t" in line[:2] else read_head(line)
        if head and head.is_evident:
            self._heads_are_evident = True
            return PrintedSample(head)
        if head and not self._heads_are_evident and (head.location or line[0] != " " or not sample):
            return PrintedSample(head)
        return self._continued(sample, line, number)

    def _continued(
        self, sample: PrintedSample | None, line: str, number: int
    ) -> PrintedSample | None:
        frame = self._read_frame(line)
        if frame and not sample and not self._heads_are_evident:
            sample = PrintedSample(read_head(""))
        if sample and frame and (frame.symbol or frame.path or "\t" in line[:2]):
            sample.chain.append(frame)
            if len(sample.chain) > limits.STACK_DEPTH:
                raise self._too_deep(number)
        elif sample and line[0] in " \t|":  # registers, source lines or a page size
            sample.page_size = page_size_in(line) or sample.page_size
            if sample.page_size and not self._heads_are_evident:
                return None  # no blank line follows
        else:
            self.unread += 1
            self.first_unread = self.first_unread or number
            return None
        return sample
