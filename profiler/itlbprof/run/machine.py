"""The machine that was measured. Empty or None means not known."""

from dataclasses import dataclass, field


@dataclass
class Machine:
    hostname: str = ""
    architecture: str = ""  # as `uname -m` prints it
    cpu_id: str = ""  # as perf spells it: GenuineIntel-6-55-4, a MIDR or a PVR, in hex
    cpu_model: str = ""
    cpu_name: str = ""  # a catalogue name from --cpu, which overrides cpu_id
    microcode: str = ""
    cpu_count: int | None = None
    smt_active: bool | None = None
    memory_bytes: int | None = None
    kernel: str = ""
    distribution: str = ""
    libc: str = ""  # such as "glibc 2.36"
    hypervisor: str = ""  # its name, "unknown" for a nameless one, or "none"
    perf_version: str = ""
    pmus: list[str] | None = None  # core PMUs: ["cpu"], ["cpu_atom", "cpu_core"], or none at all
    nmi_watchdog: bool | None = None
    perf_event_paranoid: int | None = None
    base_page_size: int | None = None
    huge_page_size: int | None = None  # of a transparent huge page
    thp: dict[str, str] = field(default_factory=dict)  # enabled, defrag, shmem_enabled
    hugetlb_free_bytes: dict[str, int] = field(default_factory=dict)  # by page label, as "2M"
    mitigations: dict[str, str] = field(default_factory=dict)  # such as itlb_multihit

    @property
    def is_guest(self) -> bool:
        return self.hypervisor not in ("", "none")
