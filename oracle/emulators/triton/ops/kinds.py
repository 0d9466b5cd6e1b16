"""The three kinds of op. Each has a table, from an op's name to a builder of its function.

| table | the builder takes | its function takes | and gives |
|---|---|---|---|
| `PURE` | the op | the operands | the result |
| `EFFECTS` | the op | the batch, and the operands | a list of results, if there are any |
| `WITH_BLOCKS` | the op, and each block's `Body` | those, and outer values | the same |
"""

from collections.abc import Callable, Sequence
from typing import Any

from ..memory import Batch

Function = Callable[..., Any]
Builder = Callable[..., Function]
Body = Callable[[Batch, Sequence[Any], Sequence[Any]], Sequence[Any]]  # arguments, and outer values
