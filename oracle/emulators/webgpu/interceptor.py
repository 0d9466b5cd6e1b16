"""Intercepting a subject's dispatches, to run guarded copies of its pipelines and bind groups.

WebGPU hides an access past a binding's end, each driver in its own way. So the guard band must lie
inside the binding, and `arrayLength` must not count it. A copy also reports a loop cut short.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import wgpu

from oracle.model.problem import Kind, Stop

from ..triton import watch
from .arrays import BAND
from .shader import Shader, Slot

Groups = Mapping[int, tuple[Any, tuple[int, ...]]]  # each with its dynamic offsets, by index


class Interceptor:
    """Replaces methods of one device, so that what they make remembers what it came from."""

    def __init__(self, device: Any, caps_loops: bool) -> None:
        self._device, self._has_run = device, False
        usage = "STORAGE|COPY_SRC|COPY_DST"
        self._probe = device.create_buffer(size=8, usage=usage) if caps_loops else None
        self._copies: dict[tuple[Any, ...], tuple[Any, Groups]] = {}
        replacements: dict[str, Callable[..., Any]] = {
            "create_shader_module": _create_module,
            "create_pipeline_layout": _create_layout,
            "create_compute_pipeline": _create_pipeline,
            "create_bind_group": _create_group,
            "create_command_encoder": lambda create, **given: _Encoder(create(**given), self),
        }
        for name, replacement in replacements.items():
            setattr(device, name, partial(replacement, getattr(device, name)))

    def prepare(self, compute: Any, pipeline: Any, groups: Groups) -> None:
        """Set a compute pass up for one dispatch."""
        self._has_run = True
        if watch.current and not _can_guard_all(pipeline, groups):
            watch.current.unchecked.add("accesses past a binding that cannot be given a guard band")
        key = pipeline, *groups.items()
        if key not in self._copies:
            _set(compute, pipeline, groups)
            compute.dispatch_workgroups(0)  # so that wgpu validates what the subject made
            self._copies[key] = pipeline, groups
            if hasattr(pipeline, "parts"):
                self._copies[key] = self._copy(pipeline, groups)
        _set(compute, *self._copies[key])

    def cut_a_loop_short(self) -> bool:
        """Whether the driver has cut a shader's loop short since this was last asked."""
        has_run, self._has_run = self._has_run, False
        if not (self._probe and has_run and any(self._device.queue.read_buffer(self._probe))):
            return False
        self._device.queue.write_buffer(self._probe, 0, bytes(8))
        return True

    def release(self) -> None:
        self._copies.clear()

    def _copy(self, pipeline: Any, groups: Groups) -> tuple[Any, Groups]:
        if self._probe:
            with suppress(wgpu.GPUError):  # the device's limits may leave no room for the probe
                return _guarded_copy(self._device, pipeline, groups, self._probe)
        try:
            return _guarded_copy(self._device, pipeline, groups, None)
        except wgpu.GPUError as error:
            message = f"its shader cannot be given guard bands: {error}"
            raise Stop(Kind.UNSUPPORTED, message) from None


class _Encoder:
    def __init__(self, encoder: Any, interceptor: Interceptor) -> None:
        self._encoder, self._interceptor = encoder, interceptor

    def __getattr__(self, name: str) -> Any:
        return getattr(self._encoder, name)

    def begin_compute_pass(self, **given: Any) -> "_Pass":
        return _Pass(self._encoder.begin_compute_pass(**given), self._interceptor)


class _Pass:
    """A compute pass that holds back its pipeline and groups until a dispatch pairs them."""

    def __init__(self, compute: Any, interceptor: Interceptor) -> None:
        self._compute, self._interceptor = compute, interceptor
        self._pipeline: Any = None
        self._is_prepared = False
        self._groups: dict[int, tuple[Any, tuple[int, ...]]] = {}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("dispatch_workgroups"):
            return partial(self._dispatch, getattr(self._compute, name))
        return getattr(self._compute, name)

    def set_pipeline(self, pipeline: Any) -> None:
        self._pipeline, self._is_prepared = pipeline, False

    def set_bind_group(
        self,
        index: int,
        bind_group: Any,
        dynamic_offsets_data: Sequence[int] = (),
        dynamic_offsets_data_start: int | None = None,
        dynamic_offsets_data_length: int | None = None,
    ) -> None:
        offsets = dynamic_offsets_data[dynamic_offsets_data_start:][:dynamic_offsets_data_length]
        self._groups[index] = bind_group, tuple(map(int, offsets))
        self._is_prepared = False

    def _dispatch(self, dispatch: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        if self._pipeline and not self._is_prepared:
            self._interceptor.prepare(self._compute, self._pipeline, dict(self._groups))
            self._is_prepared = True
        dispatch(*args, **kwargs)


@dataclass
class _PipelineParts:
    """What a pipeline was made from. An automatic one's `layouts` are those asked for so far."""

    shader: Shader
    stage: Mapping[str, Any]
    layouts: dict[int, Any]
    is_automatic: bool
    copies: dict[tuple[frozenset[Slot], int | None], Any] = field(default_factory=dict)


def _guarded_copy(device: Any, pipeline: Any, groups: Groups, probe: Any) -> tuple[Any, Groups]:
    """Remake a pipeline and its groups with bands. Loops cut short are reported in `probe`."""
    parts: _PipelineParts = pipeline.parts
    groups = {index: groups[index] for index in parts.layouts if index in groups}
    guarded = frozenset(
        slot
        for index, (group, offsets) in groups.items()
        for number, resource in group.resources.items()
        if (slot := (index, number)) in parts.shader.guardable
        and not offsets
        and _meets_its_band(device, resource)
    )
    probed = max(parts.layouts, default=-1) + 1 if probe and parts.shader.loops else None
    if not guarded and probed is None:
        return pipeline, groups
    if (guarded, probed) not in parts.copies:
        source = parts.shader.rewritten(guarded, probed)
        parts.copies[guarded, probed] = source and _compile(device, parts, source, probed)
    copy = parts.copies[guarded, probed] or pipeline

    def bind(index: int, resources: Mapping[int, Any]) -> Any:
        entries = []
        for number, own in resources.items():
            grown = {**own, "size": own["size"] + BAND} if (index, number) in guarded else own
            entries.append({"binding": number, "resource": grown})
        layout = copy.get_bind_group_layout(index)
        return type(device).create_bind_group(device, layout=layout, entries=entries)

    bound = {i: (bind(i, group.resources), offsets) for i, (group, offsets) in groups.items()}
    if probed is not None:
        bound[probed] = bind(probed, {0: {"buffer": probe}}), ()
    return copy, bound


def _compile(device: Any, parts: _PipelineParts, source: str, probed: int | None) -> Any:
    layout, layouts = "auto", list(parts.layouts.values())
    if not parts.is_automatic:
        if probed is not None:
            entry = {"binding": 0, "visibility": "COMPUTE", "buffer": {"type": "storage"}}
            layouts.append(device.create_bind_group_layout(entries=[entry]))
        layout = device.create_pipeline_layout(bind_group_layouts=layouts)
    stage = {**parts.stage, "module": device.create_shader_module(code=source)}
    return type(device).create_compute_pipeline(device, layout=layout, compute=stage)


def _meets_its_band(device: Any, resource: Any) -> bool:
    """Whether a binding ends where one of the oracle's arrays does, and has room to grow."""
    if not isinstance(resource, dict) or not hasattr(resource["buffer"], "array_bytes"):
        return False
    has_room = resource["size"] + BAND <= device.limits["max-storage-buffer-binding-size"]
    return has_room and resource["offset"] + resource["size"] == resource["buffer"].array_bytes


def _can_guard_all(pipeline: Any, groups: Groups) -> bool:
    has_offsets = any(offsets for _, offsets in groups.values())
    return hasattr(pipeline, "parts") and pipeline.parts.shader.is_guardable and not has_offsets


def _set(compute: Any, pipeline: Any, groups: Groups) -> None:
    compute.set_pipeline(pipeline)
    for index, (group, offsets) in groups.items():
        compute.set_bind_group(index, group, offsets)


def _create_module(create: Callable[..., Any], **given: Any) -> Any:
    module = create(**given)
    module.source = given["code"]
    return module


def _create_layout(create: Callable[..., Any], **given: Any) -> Any:
    layout = create(**given)
    layout.groups = dict(enumerate(given["bind_group_layouts"]))
    return layout


def _create_pipeline(create: Callable[..., Any], **given: Any) -> Any:
    pipeline, stage = create(**given), dict(given["compute"])
    source, is_automatic = stage["module"].source, isinstance(given["layout"], str)
    if not isinstance(source, str) or "@compute" not in source:  # SPIR-V, or GLSL
        return pipeline
    layouts = {} if is_automatic else given["layout"].groups
    pipeline.parts = _PipelineParts(Shader(source), stage, layouts, is_automatic)
    if is_automatic:
        own = pipeline.get_bind_group_layout
        pipeline.get_bind_group_layout = lambda index: layouts.setdefault(index, own(index))
    return pipeline


def _create_group(create: Callable[..., Any], entries: Sequence[Any], **given: Any) -> Any:
    entries = [{**entry, "resource": _without_band(entry["resource"])} for entry in entries]
    group = create(entries=entries, **given)
    group.resources = {entry["binding"]: entry["resource"] for entry in entries}
    return group


def _without_band(resource: Any) -> Any:
    """Trim a binding of an array's whole buffer to the array itself, without its band."""
    given = resource if isinstance(resource, Mapping) else {"buffer": resource}
    if (end := getattr(given["buffer"], "array_bytes", None)) is None:
        return resource
    offset, size = given.get("offset") or 0, given.get("size")
    if not size or offset + size == given["buffer"].size:
        size = end - offset
    return {"buffer": given["buffer"], "offset": offset, "size": size}
