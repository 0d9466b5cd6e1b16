"""How far a gate goes, what it says of that, and what it learns of a Triton kernel on the way."""

import json
from pathlib import Path

import pytest

from oracle.report.wording import details
from oracle.storage.case_files import read_case_file
from oracle.worker.own_numbers import own_numbers

pytestmark = pytest.mark.usefixtures("unexplained")

DOUBLE = """
@op(inputs={{"x": Array("{shape}")}}, dims={dims}, where={where})
def double(x):
    return 2 * x

subject = double.subject(framework="numpy", name="subject", layouts=["contiguous"])
"""
TRITON = """
import torch, triton, triton.language as tl

@op(inputs={"x": Array("rows cols", ["float16"])}, dims={"cols": Dim(min=64, max=64)})
def copy(x):
    return x

def declare(launch, **options):
    copy.subject(framework="torch", layouts=["contiguous"], **options)(launch)
"""


def double(shape, dims="{}", where=None):
    return DOUBLE.format(shape=shape, dims=dims, where=where)


def test_an_unbounded_dimension_passes_a_vocabularys_length(gate):
    source = double("n") + "subject(lambda x: x * (2 + (len(x) > 2**18)))"
    assert gate(source)["subject"].failure.dims == {"n": 2**18 + 1}


def test_each_two_dimensions_are_long_together(gate, unshrunk):
    source = double("a b c") + "subject(lambda x: x * (2 + (min(x.shape[::2]) > 1000)))"
    assert gate(source).wrong == {"subject": "value"}


def test_the_far_corner_of_a_small_domain_is_run(gate, unshrunk):
    source = double("a b", '{"a": Dim(max=2048), "b": Dim(max=2048)}')
    assert gate(source + "subject(lambda x: x * (2 + (x.size == 2**22)))").wrong == {
        "subject": "value"
    }


def test_a_maximum_that_loses_a_long_tail_fails(gate, unshrunk):
    source = """
        @op(inputs={"x": Array("n")})
        def largest(x):
            return x.max()

        subject = lambda name: largest.subject(framework="numpy", name=name)
        subject("capped")(lambda x: x[: 2**18].max())
        subject("tuned")(lambda x: x[: len(x) - (len(x) == 151_936)].max())
    """
    assert gate(source).wrong == {"capped": "value", "tuned": "value"}


def test_the_largest_size_that_a_predicate_admits_is_reached(gate):
    source = double("n", '{"n": Dim(max=10**5)}', "lambda n: n <= 77_777")
    result = gate(source + "subject(lambda x: 2 * x)")["subject"]
    assert (result.verdict, result.reach) == ("pass", {"n": 77_777})
    assert "sizes: n to 77777" in details(result)


def test_the_largest_size_is_reached_where_few_are_admitted(gate):
    source = double("n", '{"n": Dim(max=10**5)}', "lambda n: n < 64 or n % 256 == 0")
    assert gate(source + "subject(lambda x: 2 * x)")["subject"].reach == {"n": 99_840}


def test_own_numbers_are_found_in_objects_too():
    class Base:
        def __call__(self, n):
            return n > 3000

    class Layer(Base):
        def __init__(self):
            self.limit = int("5000")

    assert own_numbers(Layer()).sizes == own_numbers(Layer().__call__).sizes == {3000, 5000}


def test_a_report_does_not_say_that_dimensions_were_longest_together(gate):
    source = double("a b", '{"a": Dim(max=5000), "b": Dim(max=6000)}') + "subject(lambda x: 2 * x)"
    line = details(gate(source)["subject"])[0]
    assert line.startswith("sizes, one at a time: a to 5000, b to 6000; the largest case: a=")


def test_a_sample_is_not_held_to_the_declared_sizes(gate):
    source = double("n", '{"n": Dim(max=10**5)}') + "subject(lambda x: 2 * x)"
    result = gate(source, cases=3)["subject"]
    assert result.verdict == "pass" and result.thinned and result.reach["n"] < 10**5


@pytest.mark.parametrize(
    "test", ["len(x) == LIMITS.rows", "x.shape in TUNED", "len(x) == 768 and x.shape[1] == 320"]
)
def test_a_wrappers_own_numbers_are_tried(gate, unshrunk, test):
    own = "import collections\nLIMITS = collections.namedtuple('_', 'rows')(3000)\n"
    own += f"TUNED = {{(640, 96): 2}}\ndef is_special(x):\n    return {test}\n"
    source = double("a b") + own + "subject(lambda x: x * (2 + is_special(x)))"
    assert gate(source).wrong == {"subject": "value"}


def test_so_are_those_of_a_module_that_the_subject_imports_when_it_is_called(gate, write, unshrunk):
    write("def twice(x):\n    return x * (2 + (len(x) == 3000))", "lazily/wrappers.py")
    source = double("n") + (
        "@subject\ndef lazy(x):\n    from lazily import wrappers\n    return wrappers.twice(x)"
    )
    assert gate(source)["subject"].failure.dims == {"n": 3000}


def test_a_cache_of_the_sweeps_sizes_does_not_crowd_them_out(gate, unshrunk):
    own = "seen = {}\nsubject(lambda x: x * seen.setdefault(len(x) + 20, 2 + (len(x) == 300)))"
    assert gate(double("n") + own).wrong == {"subject": "value"}


def test_an_object_that_cannot_be_looked_into_is_passed_over():
    class Proxy:
        def __getattribute__(self, name):
            raise RuntimeError("not set up yet")

    proxy = Proxy()
    assert own_numbers(lambda n: proxy.run(n % 1000)).sizes == {1000}


def test_own_numbers_leave_out_what_the_sweep_has():
    def wrapper(n, tile=96):
        return n > 4096 or n < 5 or n == 1023 or n % 1000

    assert own_numbers(wrapper).sizes == {96, 1000}


def test_an_offset_may_wrap_only_in_the_kernel_for_short_rows(gate, unshrunk):
    source = (
        TRITON.replace("max=64", "max=4096")
        + """
@triton.jit
def kernel(x, y, cols, BLOCK: tl.constexpr):
    row, lanes = tl.program_id(0), tl.arange(0, BLOCK)
    at = (row if BLOCK == 64 else row.to(tl.int64)) * cols + lanes
    tl.store(y + at, tl.load(x + at, lanes < cols), lanes < cols)

declare(
    lambda x, y: kernel[(len(x),)](x, y, x.shape[1], triton.next_power_of_2(x.shape[1])),
    name="subject", out=["y"],
)
"""
    )
    assert gate(source).wrong == {"subject": "overflow"}


def test_a_grid_that_ends_only_at_67_million_columns_is_left_out_there(gate):
    source = TRITON.replace("min=64, max=64", "")
    source += """
@triton.jit
def kernel(x, y, cols):
    lanes = tl.program_id(1) * 1024 + tl.arange(0, 1024)
    at = tl.program_id(0).to(tl.int64) * cols + lanes
    tl.store(y + at, tl.load(x + at, lanes < cols), lanes < cols)

declare(
    lambda x, y: kernel[len(x), triton.cdiv(x.shape[1], 1024)](x, y, x.shape[1]),
    name="subject", out=["y"],
)
"""
    result = gate(source)["subject"]
    assert result.verdict == "pass" and any("GridError" in note.text for note in result.left_out)


def test_a_grid_that_ends_at_17_million_rows_fails_where_rows_are_all_that_can_grow(gate):
    source = (
        TRITON
        + """
@triton.jit
def kernel(x, y, rows):
    row = tl.program_id(1).to(tl.int64) * 256 + tl.arange(0, 256)[:, None]
    at = row * 64 + tl.arange(0, 64)
    tl.store(y + at, tl.load(x + at, row < rows), row < rows)

declare(lambda x, y: kernel[1, triton.cdiv(len(x), 256)](x, y, len(x)), name="subject", out=["y"])
"""
    )
    assert "GridError" in gate(source)["subject"].failure.message


OFFSETS = """
@triton.jit
def kernel(x, y, rows, cols, HOW: tl.constexpr):
    row, lanes = tl.program_id(0), tl.arange(0, 64)
    wide = row.to(tl.int64) * cols + lanes
    if HOW == "narrowed":
        wide = wide.to(tl.int32)
    if HOW == "hashed":
        tl.load(x + ((row * 1103515245) % 4 + 4) % 4)
    live = wide < rows * cols if HOW == "count" else lanes < cols
    if HOW == "looped":
        for turn in range(row, row + 1):
            wide = start_of(turn, cols).to(tl.int64) + lanes
    if HOW == "ring":
        slot = 0
        for turn in range(row * (rows > 2**20)):
            tl.load(x + slot * 64)
            slot = tl.where(slot == 7, 0, slot + 1)
    if HOW == "carried":
        carried = lanes
        for turn in range(row * (rows > 2**20)):
            tl.load(x + carried)
            carried += cols
    tl.store(y + wide, tl.load(x + wide, live), live)

@triton.jit
def start_of(row, cols):
    return row * cols

@torch.library.custom_op("test::copy", mutates_args=())
def launch(x: torch.Tensor, how: str) -> torch.Tensor:
    y = torch.zeros_like(x)
    kernel[(len(x),)](x.float().half(), y, *x.shape, how)
    return y

for how in "right", "hashed", "ring", "narrowed", "count", "looped", "carried":
    declare(lambda x, how=how: launch(x, how), name=how)
"""


def test_offsets_that_wrap_are_found_with_no_data_and_their_case_replays(gate, write):
    found = gate(path := write(TRITON + OFFSETS))
    assert found.wrong == dict.fromkeys(["narrowed", "count", "looped", "carried"], "overflow")
    assert all(found[name].sampled[0].dims["rows"] > 2**25 for name in ("right", "hashed"))
    failure = found["looped"].failure
    assert failure.dims == {"rows": 2**25 + 1, "cols": 64} and failure.causes == ["past_2_31"]
    number = int(failure.places[-1].partition(":")[2])
    assert path.read_text().splitlines()[number - 1].strip() == "return row * cols"
    file = read_case_file(Path(failure.case_file))
    again = gate(path, subjects=["right", "looped"], files=[file])
    assert again.wrong == {"looped": "overflow"}


BRANCHES = """
@triton.jit
def kernel(x, y, SPARE: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * 64 + tl.arange(0, 64)
    value = tl.load(x + at)
    if SPARE:
        value += 1  # <never>
    if tl.program_id(0) < 0:
        value += 2  # <never>
    elif tl.program_id(0) == 1:
        same = value
        value = (
            same * 1
        )
    tl.store(y + at, value)

declare(lambda x, y: kernel[(len(x),)](x, y, False), name="subject", out=["y"])
"""


def test_reports_show_the_lines_that_no_case_ran(write, cli, tmp_path, device):
    if device != "cpu":
        pytest.skip("only the emulator knows")
    lines = write(TRITON + BRANCHES).read_text().splitlines()
    never = [number for number, line in enumerate(lines, 1) if line.endswith("<never>")]
    done = cli("check", "checks.py", "--cases=8", "--json=r.json", "--html=r.html")
    assert f"no case ran checks.py:{never[0]}, {never[1]}\n" in done.stdout
    (listing,) = json.loads((tmp_path / "r.json").read_text())["results"][0]["unrun"]
    assert listing["unrun"] == never
    page = (tmp_path / "r.html").read_text()
    assert page.count('class="unrun"') == 2 and "&lt;never&gt;" in page


PIPELINED = """
@triton.jit
def kernel(x, y, turns):
    at = tl.program_id(0).to(tl.int64) * 64 + tl.arange(0, 64)
    total, lanes = tl.zeros([64, 64], tl.float32), tl.arange(0, 64)
    for turn in range(turns):
        tile = tl.load(x + (turn * 64 + lanes[:, None]) * 64 + lanes)
        total += tl.dot(tile, tl.load(y + (turn * 64 + lanes[:, None]) * 64 + lanes))
    tl.store(y + at, tl.where(turns > 0, tl.sum(total, 0), tl.load(x + at)))

tuned = triton.autotune([triton.Config({}, num_stages=n) for n in (20, 2)], [])(kernel)
options = {"out": ["y"], "dims": {"rows": Dim(max=2)}}
declare(lambda x, y: kernel[(len(x),)](x, y, 0, num_stages=20), name="too_deep", **options)
declare(lambda x, y: tuned[(len(x),)](x, y, 0), name="tuned", **options)
"""


def test_what_the_compilers_later_stages_refuse_fails_unless_an_autotuner_passes_it_over(gate):
    found = gate(TRITON + PIPELINED)
    assert found.wrong == {"too_deep": "exception"}
    assert "shared memory" in found["too_deep"].failure.message


SLOW_TO_COMPILE = """
@triton.constexpr_function
def pause():
    import time

    time.sleep(60)

@triton.jit
def kernel(x, y):
    pause()
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(y + at, tl.load(x + at))

declare(lambda x, y: kernel[(len(x),)](x, y), name="subject", out=["y"])
"""


def test_a_long_compilation_is_no_hang(gate):
    result = gate(TRITON + SLOW_TO_COMPILE, cases=1, timeout=2)["subject"]
    assert result.verdict == "not_run" and "over 2 s to compile" in result.left_out[0].text


BESIDE_A_GPU = """
import os
from oracle.emulators.triton import watch

@triton.jit
def kernel(x, y, EXTRA: tl.constexpr):
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.load(x + at + EXTRA)
    tl.store(y + at, tl.load(x + at))

def launch(x, y, extra):
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        assert extra is not None, "it needs the hardware"
        return kernel[(len(x),)](x, y, extra)
    watch.current.launches_on_a_gpu = True  # this stands for a GPU, which checks no load
    y.copy_(x)

for name, extra in {"right": 0, "overreads": 1, "not_emulated": None}.items():
    declare(lambda x, y, extra=extra: launch(x, y, extra), name=name, out=["y"])
"""


def test_beside_a_gpu_small_cases_get_the_emulators_checks(gate, unshrunk):
    found = gate(TRITON + BESIDE_A_GPU, cases=5)
    assert found.wrong == {"overreads": "out_of_bounds"}
    assert "no stray access or race in 4 small cases" in found["right"].claims[0]
    assert "it needs the hardware" in found["not_emulated"].unchecked[0]


COLUMNS = """
@triton.jit
def kernel(x, y, down, across, cols):
    row = tl.program_id(0).to(tl.int64) // cols
    col = (tl.program_id(0) % cols) * 32 + tl.arange(0, 32)
    tl.store(y + row * cols * 32 + col, tl.load(x + row * down + col * across))

@op(inputs={"x": Array("rows cols", ["float16"])}, dims={"cols": Dim(multiple_of=32)})
def same(x):
    return x

@same.subject(framework="torch", layouts=["contiguous", "transposed"])
def subject(x):
    y, tiles = x.new_empty(x.shape), x.shape[1] // 32
    kernel[(len(x) * tiles,)](x, y, *x.stride(), tiles)
    return y
"""


def test_an_offset_that_wraps_only_along_a_later_axis_is_found(gate, unshrunk):
    failure = gate(TRITON + COLUMNS, ops=["same"])["subject"].failure
    assert (failure.kind, failure.layouts) == ("overflow", {"x": "transposed"})


def test_so_do_the_smallest_cases_of_an_op_that_has_no_small_one(gate, unshrunk):
    tall = TRITON.replace("dims={", 'dims={"rows": Dim(min=1500), ')
    assert gate(tall + BESIDE_A_GPU, cases=2).wrong == {"overreads": "out_of_bounds"}
