"""A subject's pipeline and bind groups, made again so that its shader can reach the guard bands.

WebGPU hides an access past a binding's end, each driver in its own way. So the band must lie inside
the binding, and `arrayLength` must not count it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .arrays import BAND
from .shader import Shader, Slot

Groups = Mapping[int, tuple[Any, tuple[int, ...]]]  # each with its dynamic offsets, by index


@dataclass
class Origin:
    """What a pipeline was made from. An automatic one's `layouts` are those asked for so far."""

    shader: Shader
    stage: Mapping[str, Any]
    layouts: dict[int, Any]
    is_automatic: bool
    twins: dict[tuple[frozenset[Slot], int | None], Any] = field(default_factory=dict)


def twin_of(device: Any, pipeline: Any, groups: Groups, probe: Any) -> tuple[Any, Groups]:
    """`probe` is the buffer in which to report a loop that was cut short, or None."""
    origin: Origin = pipeline.origin
    groups = {index: groups[index] for index in origin.layouts if index in groups}
    guarded = frozenset(
        slot
        for index, (group, offsets) in groups.items()
        for number, resource in group.resources.items()
        if (slot := (index, number)) in origin.shader.guardable
        and not offsets
        and _meets_its_band(device, resource)
    )
    probed = max(origin.layouts, default=-1) + 1 if probe and origin.shader.loops else None
    if not guarded and probed is None:
        return pipeline, groups
    if (guarded, probed) not in origin.twins:
        source = origin.shader.rewritten(guarded, probed)
        origin.twins[guarded, probed] = source and _compile(device, origin, source, probed)
    twin = origin.twins[guarded, probed] or pipeline

    def bind(index: int, resources: Mapping[int, Any]) -> Any:
        entries = [
            {"binding": number, "resource": _grown(own) if (index, number) in guarded else own}
            for number, own in resources.items()
        ]
        layout = twin.get_bind_group_layout(index)
        return type(device).create_bind_group(device, layout=layout, entries=entries)

    bound = {i: (bind(i, group.resources), offsets) for i, (group, offsets) in groups.items()}
    if probed is not None:
        bound[probed] = bind(probed, {0: {"buffer": probe}}), ()
    return twin, bound


def _compile(device: Any, origin: Origin, source: str, probed: int | None) -> Any:
    layout, layouts = "auto", list(origin.layouts.values())
    if not origin.is_automatic:
        if probed is not None:
            entry = {"binding": 0, "visibility": "COMPUTE", "buffer": {"type": "storage"}}
            layouts.append(device.create_bind_group_layout(entries=[entry]))
        layout = device.create_pipeline_layout(bind_group_layouts=layouts)
    stage = {**origin.stage, "module": device.create_shader_module(code=source)}
    return type(device).create_compute_pipeline(device, layout=layout, compute=stage)


def _meets_its_band(device: Any, resource: Any) -> bool:
    """Whether it ends where one of the oracle's arrays does, and has room to grow."""
    if not isinstance(resource, dict) or not hasattr(resource["buffer"], "array_bytes"):
        return False
    has_room = resource["size"] + BAND <= device.limits["max-storage-buffer-binding-size"]
    return has_room and resource["offset"] + resource["size"] == resource["buffer"].array_bytes


def _grown(resource: Mapping[str, Any]) -> dict[str, Any]:
    return {**resource, "size": resource["size"] + BAND}
