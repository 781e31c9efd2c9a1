"""Which pages backed the target's code."""

from dataclasses import dataclass, field

from itlbprof.run.samples import ObjectKind


@dataclass
class CodeRegion:
    """One executable mapping, as smaps accounts for it."""

    pid: int
    start: int
    end: int
    name: str  # of its object; remapped text belongs to its file
    kind: ObjectKind
    path: str = ""
    file_offset: int = 0
    anonymous_huge_bytes: int = 0
    file_huge_bytes: int = 0
    hugetlb_bytes: int = 0

    @property
    def huge_bytes(self) -> int:
        return self.anonymous_huge_bytes + self.file_huge_bytes + self.hugetlb_bytes


@dataclass
class PageSurvey:
    regions: list[CodeRegion] = field(default_factory=list)
