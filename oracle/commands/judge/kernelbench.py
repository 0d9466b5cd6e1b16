"""KernelBench's format: a file with `Model`, `get_inputs` and `get_init_inputs`."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib.util import decode_source
from pathlib import Path
from typing import Any, Self

import msgspec
import torch
from torch.nn.modules.batchnorm import _NormBase
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from oracle.declare.inputs import Array
from oracle.declare.modules import weights_of
from oracle.declare.targets import Check
from oracle.errors import OracleError
from oracle.graph.arrays import as_numpy
from oracle.verifying.draft import Draft
from oracle.verifying.examples import Examples
from oracle.verifying.guessing import Guesser, with_independent_rows
from oracle.verifying.probes import WrapperProbe
from oracle.worker.answers import SUBJECT
from oracle.worker.answers.loading import Answer
from oracle.worker.answers.modules import SEED, ModuleInterface
from oracle.worker.answers.weights import FirstBuild

from .problem import (
    SUBJECT_OPTIONS,
    Arrays,
    Declaration,
    Unusable,
    Workload,
    problems_own_code,
    read_bytes,
    run_source,
)

MOST_DRAWN = 2**26  # elements. A larger draw repeats one row, and takes no memory.
_FENCED = re.compile(r"^```\w*\s*\n(.*?)^```", re.MULTILINE | re.DOTALL)
_KEEP_A_DRAW = {"mul", "div", "truediv", "add", "sub", "to", "float", "half", "bfloat16"}


class _Line(msgspec.Struct):
    code: str
    name: str | int | None = None


@dataclass(frozen=True)
class KernelBenchProblem:
    file: str
    source: str
    answer_suffix = ".py"

    @classmethod
    def read(cls, path: Path) -> Self:
        content = read_bytes(path)
        with problems_own_code(path.name):
            return cls(path.name, decode_source(content))

    @property
    def name(self) -> str:
        return Path(self.file).stem

    def answer_in(self, content: bytes, name: str) -> Answer | Unusable:
        """A model's whole reply will do, if a fenced block in it defines `ModelNew`."""
        try:
            blocks = [x for x in _FENCED.findall(decode_source(content)) if "class ModelNew" in x]
        except (SyntaxError, UnicodeError) as error:
            return Unusable.for_its_form(name, f"its text is not UTF-8 ({error})")
        content = blocks[-1].encode() if blocks else content
        return Answer(name, {"answer.py": content}, "answer.py", "ModelNew")

    def answer_in_line(self, line: bytes, name: str) -> Answer | Unusable:
        try:
            own = msgspec.json.decode(line, type=_Line)
        except (msgspec.DecodeError, UnicodeError) as error:
            return Unusable.for_its_form(name, error)
        return self.answer_in(own.code.encode(), name if own.name is None else str(own.name))

    def declare(self) -> Declaration:
        names = "Model", "get_init_inputs", "get_inputs"
        model_class, get_init_inputs, get_inputs = run_source(self.source, self.file, names)
        with problems_own_code(self.file), torch.random.fork_rng([]):
            torch.default_generator.manual_seed(SEED)
            init_arguments = get_init_inputs()
            torch.default_generator.manual_seed(SEED)
            with FirstBuild({}).watching() as build:
                model = _without_running_statistics(model_class(*init_arguments))
            with _Draws() as draws:
                inputs = get_inputs()
        if not any(map(torch.is_tensor, inputs)):
            raise OracleError(f"{self.file}: get_inputs must give at least one tensor")
        examples, weights = Examples.of(model, inputs), weights_of(model)
        if examples.constants:
            raise OracleError(f"{self.file}: get_inputs may give only tensors and scalars")
        floats = (n for n in examples.axes if examples.dtype(n).kind not in "iub")
        shaped = [name for name in floats if not draws.is_plain(examples.given[name])]
        draft, unchecked = _guessed(self.name, model, examples, shaped)
        op = draft.declare()

        def given(seed: int) -> Arrays:
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(seed)
                drawn = dict(zip(examples.given, get_inputs(), strict=True)) if shaped else {}
            return {name: as_numpy(drawn[name]) for name in shaped}

        if shaped:
            unchecked.append(f"hard values of {', '.join(shaped)}, which get_inputs gives a form")
        scalars = {name: own[0] for name, own in op.choices.items()}
        prints = {name: build.fingerprint(x) for name, x in weights.items()}
        return Declaration(
            op,
            [Workload(op.examples[0], scalars, given)],
            ModuleInterface(init_arguments, list(examples.given), prints),
            {name: as_numpy(x) for name, x in weights.items()},
            unchecked,
        )


def _without_running_statistics(model: torch.nn.Module) -> torch.nn.Module:
    """KernelBench leaves a model in training mode, in which a norm's result never reads them."""
    for module in model.modules():
        if isinstance(module, _NormBase) and module.training:
            module.running_mean = module.running_var = module.num_batches_tracked = None
            module.track_running_stats = False
    return model


def _guessed(
    name: str, model: torch.nn.Module, examples: Examples, shaped: list[str]
) -> tuple[Draft, list[str]]:
    """The declaration that `oracle.verify` would guess, and what it leaves unchecked."""
    op = {"framework": "torch", "weights": list(examples.weights), "grad": (), "writes": ()}
    subject = {**SUBJECT_OPTIONS, "name": SUBJECT}
    draft = Draft(name, model, lambda *_: None, examples.guesses(None, {}), {}, {}, op, subject)
    fixed = {
        own: Array(" ".join(map(str, examples.given[own].shape)), [examples.dtype(own)])
        for own in shaped
    }
    guesser = Guesser(examples, draft, {"ranges": {}, "inputs": fixed})
    draft = guesser.declaration(_TakesAll)
    if not shaped:
        draft = with_independent_rows(draft)
    return replace(draft, subject={**draft.subject, **subject}), guesser.unchecked


class _TakesAll(WrapperProbe):
    """Only the reference bounds the sizes, since one declaration serves every answer."""

    def __init__(self, draft: Draft) -> None:
        op = draft.declare()
        self.check, self._is_usable = Check("judge", op, op.subjects[0]), False


class _Draws(TorchFunctionMode):
    """Notes the plain tensors: random draws, scaled or cast at most.

    Hard values may take their place. Any other, such as a triangular matrix, has a form on which
    a right answer may rely.
    """

    def __init__(self) -> None:
        super().__init__()
        self._versions = WeakIdKeyDictionary()  # which a write through any view moves on

    def is_plain(self, tensor: torch.Tensor) -> bool:
        return self._versions.get(tensor) == tensor._version

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_draw, kwargs = func in (torch.rand, torch.randn), kwargs or {}
        is_kept = func.__name__.strip("_").removeprefix("r") in _KEEP_A_DRAW
        operands = [x for x in args if isinstance(x, torch.Tensor) and x.ndim] if is_kept else []
        is_plain = is_draw or (len(operands) == 1 and self.is_plain(operands[0]))
        result = _drawn(func, args, kwargs) if is_draw else func(*args, **kwargs)
        if is_plain:
            self._versions[result] = result._version
        return result


def _drawn(func: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]) -> torch.Tensor:
    shape = func(*args, **{**kwargs, "device": "meta"}).shape
    options = {"dtype": kwargs.get("dtype")}
    if math.prod(shape) <= MOST_DRAWN:
        return func(shape, **options)
    return func(shape[-1:], **options).expand(shape)
