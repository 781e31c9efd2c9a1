"""Shades the tiles of the address map."""

from dataclasses import dataclass

from itlbprof.analysis.charts.address_map import CELLS, AddressBlock, AddressMap
from itlbprof.outputs.html.shading import Paths, logarithmic_shade, shade_paths

_CELLS_ACROSS = 32
_NO_CODE = -1


@dataclass(frozen=True)
class TileDrawing:
    tiles: list[list[Paths]]  # by object and block
    backings: set[str]
    lowest: float
    highest: float


def _tile(block: AddressBlock, lowest: float, highest: float) -> Paths:
    shades = [_NO_CODE] * CELLS
    for cells in block.text:
        shades[cells.start : cells.stop] = [0] * len(cells)
    for cell, share in block.heat.items():
        shades[cell] = logarithmic_shade(share, lowest, highest)
    paths = shade_paths(shades, _CELLS_ACROSS, downwards=False)
    return [(shade, cells) for shade, cells in paths if shade != _NO_CODE]


def draw_tiles(address_map: AddressMap) -> TileDrawing:
    blocks = [block for each in address_map.objects for block in each.blocks]
    shares = [share for block in blocks for share in block.heat.values() if share]
    lowest, highest = min(shares), max(shares)
    return TileDrawing(
        [[_tile(block, lowest, highest) for block in each.blocks] for each in address_map.objects],
        {block.backing for block in blocks},
        lowest,
        highest,
    )
