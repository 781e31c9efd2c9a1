"""What the TLB model counted."""

from dataclasses import dataclass


@dataclass
class Simulation:
    page_size: int
    instructions: int
    l1_misses: int
    walks: int
