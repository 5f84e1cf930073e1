"""The layers whose maps say what is at each position: early ones are sharp, and the last knows most."""

from collections.abc import Collection
from math import sqrt
from typing import NamedTuple

from torch import Tensor, cat
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from mcbm.models.backbone.graph import INPUT, Graph
from mcbm.models.backbone.operations import MOVES

SIDE = 14  # of the grid on which places are found, and heat maps drawn
CELLS = SIDE * SIDE

_MOST_EARLY = 3
_DEPTHS = (0.35, 0.65)  # of a transformer, whose layers all have one grid
_LEAST_CHANNELS = 4  # fewer are the image itself
_MAX_EXTRA_TOKENS = 8


class _Layout(NamedTuple):
    rows: int
    columns: int
    channels_last: bool


def choose_taps(graph: Graph, size: tuple[int, int], computed: Collection[str]) -> list[list[str]]:
    """A group of early nodes, where there are any, and then the last node that has positions.

    Only nodes that everything passes through are taken, which are the ends of a network's blocks. A backbone with no
    positions gives its features.
    """
    # What only rearranges a result adds nothing to it, and may put channels where positions are expected.
    names = [name for name in _bottlenecks(graph) if name in computed and graph.nodes[name].kind not in MOVES]
    grids = {name: layout[:2] for name in names if (layout := _layout(graph.nodes[name].shape, size))}
    if not (spatial := list(grids)):
        return [[graph.output]]
    ends = {grid: name for name, grid in grids.items()}
    *early, last = (name for name in spatial if ends[grids[name]] == name)
    if not early:
        early = [name for name in dict.fromkeys(spatial[int(len(spatial) * at)] for at in _DEPTHS) if name != last]
    return [early[-_MOST_EARLY:], [last]] if early else [[last]]


def stacked(values: list[Tensor], size: tuple[int, int]) -> Tensor:
    """Some nodes' results as one float32 map, (images, channels, rows, columns), no finer than the grid."""
    maps = [_as_map(value, size) for value in values]
    grid = [min(SIDE, max(part.shape[axis] for part in maps)) for axis in (2, 3)]
    return cat([resized(part, grid).float() for part in maps], 1)


def resized(maps: Tensor, grid: list[int]) -> Tensor:
    """(images, channels, rows, columns) on another grid."""
    if list(maps.shape[2:]) == grid:
        return maps
    if maps.shape[2] >= grid[0] and maps.shape[3] >= grid[1]:
        return adaptive_avg_pool2d(maps, (grid[0], grid[1]))
    larger: Tensor = interpolate(maps, grid, mode="bilinear")
    return larger


def _bottlenecks(graph: Graph) -> list[str]:
    """The nodes past which no earlier map of the image is used."""
    live, varying = {INPUT}, {INPUT}
    last_use = {source: name for name, node in graph.nodes.items() for source in node.inputs}
    found = []
    for name, node in graph.nodes.items():
        if varying.isdisjoint(node.inputs):
            continue
        varying.add(name)
        live -= {source for source in node.inputs if last_use[source] == name}
        # A network may pool several of its stages, and those vectors wait beside the maps.
        if all(other != INPUT and graph.nodes[other].pooled for other in live):
            found.append(name)
        if name in last_use:
            live.add(name)
    return found


def _layout(shape: list[int], size: tuple[int, int]) -> _Layout | None:
    """How a result holds its positions. A grid is told from channels by having the image's proportions."""
    aspect = size[0] / size[1]

    def is_grid(rows: int, columns: int) -> bool:
        return rows * columns > 1 and abs(rows - aspect * columns) <= max(0.5, aspect) and rows <= size[0]

    if len(shape) == 4:
        if shape[1] >= _LEAST_CHANNELS and is_grid(*shape[2:]):
            return _Layout(shape[2], shape[3], False)
        if shape[3] >= _LEAST_CHANNELS and is_grid(*shape[1:3]):
            return _Layout(shape[1], shape[2], True)
    elif len(shape) == 3 and shape[2] >= _LEAST_CHANNELS:
        for patches in range(shape[1], max(3, shape[1] - _MAX_EXTRA_TOKENS - 1), -1):
            rows = max(1, round(sqrt(patches * aspect)))
            if patches % rows == 0 and abs(rows - aspect * (patches // rows)) < 0.5:
                return _Layout(rows, patches // rows, True)
    return None


def _as_map(value: Tensor, size: tuple[int, int]) -> Tensor:
    if value.ndim == 2:
        return value[:, :, None, None]
    layout = _layout(list(value.shape), size)
    assert layout is not None
    if not layout.channels_last:
        return value
    patches = value.flatten(1, -2)[:, -layout.rows * layout.columns :]  # class and register tokens come first
    return patches.reshape(len(value), layout.rows, layout.columns, -1).permute(0, 3, 1, 2)
