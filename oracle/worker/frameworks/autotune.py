"""Triton's autotuner, made to run the config that the oracle chooses instead of the fastest."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from oracle.model.problem import Kind, Stop

from ..messages import Tuned

on_choice: Callable[[Tuned], None] = lambda tuned: None  # noqa: E731 - the worker replaces it

_PARTS = "arg_names", "base_fn", "configs", "fn", "keys", "post_hook", "pre_hook", "prune_configs"

_wanted = 0
_last: dict[Any, Any] = {}  # the config that each kernel last ran in this case
_timed: set[tuple[Any, str]] | None = None  # within `as_if_timing`, the kernels and keys so far


def begin(config: int) -> None:
    """Start a case, in which each autotuned kernel takes the config at this index."""
    global _wanted
    _wanted = config
    _last.clear()


def would_time() -> bool:
    """Whether this case has launched a kernel that the real autotuner would have timed."""
    return any(len(tuner.configs) > 1 for tuner in _last)


@contextmanager
def as_if_timing() -> Iterator[None]:
    """Run each kernel a few more times before its first launch, as the real autotuner does."""
    global _timed
    _timed = set()
    try:
        yield
    finally:
        _timed = None


def install() -> None:
    from triton.runtime.autotuner import Autotuner

    if hasattr(Autotuner, "run"):
        Autotuner.run = _run
    else:  # the real one would run only the fastest config
        Autotuner.__getitem__ = lambda tuner, grid: _give_up("run")


def _give_up(part: str) -> NoReturn:
    message = f"its configs cannot be tried: this Triton's Autotuner has no {part}"
    raise Stop(Kind.UNSUPPORTED, message)


def _run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """Launch with the wanted config, or with the next if that is pruned or cannot be built."""
    if lacking := [part for part in _PARTS if not hasattr(tuner, part)]:
        _give_up(lacking[0])
    named = tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    configs = list(tuner.configs)
    kept = list(tuner.prune_configs(kwargs)) if len(configs) > 1 else configs
    wanted = configs[_wanted % len(configs)]
    start = kept.index(wanted) if wanted in kept else _wanted % len(kept)
    candidates = kept[start:] + kept[:start]
    is_first_launch = tuner not in _last
    key = repr([(named | kwargs).get(name) for name in tuner.keys])
    if _timed is not None and len(kept) > 1 and (tuner, key) not in _timed:
        _timed.add((tuner, key))
        try:
            _timing_run(tuner, candidates[1], args, kwargs)
        except Stop as stop:  # a fault of that config's own is reported when its turn comes
            raise Stop(Kind.REFUSED, stop.problem.message) from None
        _timing_run(tuner, candidates[0], args, kwargs)
        is_first_launch = True
    for config in candidates:
        settings = config.all_kwargs()
        if _last.get(tuner) is not config:
            text = ", ".join(f"{name}={value}" for name, value in settings.items())
            tiles = tuple(tuple(n for n in x.kwargs.values() if type(n) is int) for x in configs)
            on_choice(Tuned(tuner.base_fn.__name__, text, max(len(configs), len(kept)), key, tiles))
        _last[tuner] = tuner.best_config = config
        # Triton applies reset_to_zero when it has just tuned, and never on a later launch.
        if is_first_launch and len(configs) > 1:
            tuner.pre_hook(named | kwargs | settings, reset_only=True)
        if config.pre_hook:
            config.pre_hook(named | kwargs | settings)
        try:
            return tuner.fn.run(*args, **kwargs, **settings)
        except Exception as error:
            if config is candidates[-1] or not _cannot_be_built(error):
                raise
    raise AssertionError("an autotuner has at least one config")


def _timing_run(tuner: Any, config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Launch as the autotuner does to time a config: between its reset and restore hooks."""
    settings, failure = config.all_kwargs(), None
    arguments = tuner.nargs | kwargs | settings
    if config.pre_hook:
        config.pre_hook(arguments)
    tuner.pre_hook(arguments)
    try:
        tuner.fn.run(*args, **kwargs, **settings)
    except Exception as error:
        failure = error
    finally:
        tuner.post_hook(arguments, exception=failure)


def _cannot_be_built(error: BaseException | None) -> bool:
    """Whether it is an error for which the real autotuner would pass a config over."""
    from triton.compiler.errors import CompileTimeAssertionFailure
    from triton.runtime.errors import OutOfResources, PTXASError

    if isinstance(error, OutOfResources | CompileTimeAssertionFailure | PTXASError):
        return True
    return error is not None and _cannot_be_built(error.__cause__)  # from a function that it calls
