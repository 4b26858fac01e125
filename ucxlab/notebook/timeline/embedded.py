"""The timeline of a report: sums over the whole run, and the items of as much of it as there is room for."""

import base64
import hashlib
import zlib
from typing import Any, NamedTuple

import numpy as np

from ucxlab.analysis import crowds
from ucxlab.analysis.large.excerpts import Excerpts, of_window
from ucxlab.analysis.large.walk import walk
from ucxlab.analysis.profile import profile
from ucxlab.analysis.waits import waits
from ucxlab.notebook.timeline import layers, scenes
from ucxlab.notebook.timeline.layers import Table, rows_in
from ucxlab.notebook.timeline.store import BRIEF, Window, group_sizes
from ucxlab.notebook.timeline.sums import as_sums, summed
from ucxlab.trace.frames import TraceFrames
from ucxlab.units import format_time

# Items of all layers together, with few processes and with many; and rows of one layer's sums.
MOST_ITEMS, _MOST_ITEMS_OF_CROWD, _MOST_SUMS = 80_000, 20_000, 16_000
_SLICES = 4096


class Embedded(NamedTuple):
    script: str
    digest: str  # by which the page's policy allows that script, and no other
    style: str
    data: str
    left_out: list[str]


def embedded(trace: TraceFrames) -> Embedded | None:
    if not (trace.count("ops") or trace.count("calls") or trace.count("transfers")):
        return None
    tables, left_out = layers.Tables(trace), []
    found = _last_span(trace, tables) if trace.large else dict(layers.of_trace(trace, tables))
    found = {layer: table for layer, table in found.items() if rows_in(table)}
    if not found:
        return None
    extents = {layer: (int(table["start"].min()), int(table["end"].max())) for layer, table in found.items()}
    outline = scenes.outline(trace, tables, extents)
    processes = outline["processes"]
    if trace.large:
        start = max(int(trace.remembered(Excerpts).spans[-1][0]), outline["whole"][0])
        outline["whole"] = outline["working"] = start, outline["whole"][1]
        left_out.append(
            f"The trace is large: this is only its last {format_time(outline['whole'][1] - start)}."
        )
    describe, whole = (
        scenes.Describer(trace, tables),
        Window(outline["whole"][0], outline["whole"][1], processes),
    )
    content: dict[str, Any] = {"outline": outline | {"groups": []}}
    if len(processes) > scenes.DETAILED:
        chosen = _representatives(trace)
        group = group_sizes(int(processes.max()) + 1)[-1]
        brief = {
            layer: {"sums": _sums(describe, layer, found[layer], whole, group)}
            for layer in BRIEF
            if layer in found
        }
        content["groups"] = {"start": whole.start, "end": whole.end, "group": group, "layers": brief}
        content["outline"] |= {"groups": [group], "detailed": chosen}
        whole = whole._replace(rows=np.array(chosen))
        left_out.append(
            f"Calls, operations and messages are here for {len(chosen)} of {len(processes):,} processes."
        )
    found = {layer: whole.cut(table) for layer, table in found.items()}
    most = MOST_ITEMS if len(processes) <= crowds.FEW else _MOST_ITEMS_OF_CROWD
    content["scene"] = _scene(describe, found, whole, most)
    if "detail" in content["scene"]:
        first, last = content["scene"]["detail"]
        left_out.append(
            f"Single items are here only for the {format_time(last - first)} from {format_time(first)} on, "
            "and the rest as sums."
        )
    script = scenes.script("report")
    return Embedded(
        script,
        base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        scenes.static("timeline.css"),
        base64.b64encode(zlib.compress(scenes.pack(content))).decode(),
        left_out,
    )


def _last_span(trace: TraceFrames, tables: layers.Tables) -> dict[str, Table]:
    """The only one whose waits and critical path need no other."""
    visits = walk(trace, path=True)
    visit = next(visits)
    span = of_window(trace, visit.trace.own)
    frames = {layer: span.frame(layer) for layer in layers.FROM_FRAMES}
    frames |= {"waits": waits(visit.trace), "path": visit.path}
    return {layer: tables.of_frame(layer, frame) for layer, frame in frames.items()}


def _representatives(trace: TraceFrames) -> list[int]:
    by_process = profile(trace, "process")
    first = trace.processes["process"][: scenes.DETAILED].tolist()
    return crowds.representatives(by_process, scenes.DETAILED) if len(by_process) else first


def _scene(describe: scenes.Describer, found: dict[str, Table], whole: Window, most: int) -> dict[str, Any]:
    detail = _detail(found, whole, most)
    scene: dict[str, Any] = {"start": whole.start, "end": whole.end, "group": 0, "layers": {}}
    for layer, table in found.items():
        items = detail.cut(table)
        if detail is whole or rows_in(table) <= most // 20:
            scene["layers"][layer] = {"items": describe.items(layer, table)}
            continue
        # So many may be open at once that no window is short enough.
        scene["layers"][layer] = {"partly": True}
        if rows_in(items) <= most:
            scene["layers"][layer]["items"] = describe.items(layer, items)
        if layer != "messages":
            scene["layers"][layer]["sums"] = _sums(describe, layer, table, whole, 1)
    return scene if detail is whole else scene | {"detail": (detail.start, detail.end)}


def _detail(found: dict[str, Table], whole: Window, most: int) -> Window:
    """The time in which the middle `most` items begin."""
    starts = np.concatenate([table["start"] for table in found.values()])
    if len(starts) <= most:
        return whole
    places = [(len(starts) - most) // 2, (len(starts) + most) // 2]
    start, end = np.partition(starts, places)[places].tolist()
    return whole._replace(start=start, end=end)


def _sums(describe: scenes.Describer, layer: str, items: Table, whole: Window, group: int) -> dict[str, Any]:
    bits = ((whole.end - whole.start) // _SLICES).bit_length()
    sums = summed(as_sums(layer, items), bits, group)
    # A line for each process and label remains however long the slices are, and those are fewer than this.
    while rows_in(sums) > _MOST_SUMS and 1 << bits < whole.end:
        bits += 1
        sums = summed(sums, bits, group)
    return describe.sums(layer, sums, bits)
