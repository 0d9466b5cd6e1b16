"""Verdicts on answers to a KernelBench problem."""

import pytest

import oracle
from oracle.envelope import expected

IN_TORCH = "self.fc(x).relu() * self.gain"
CUSTOM_OP = """
@torch.library.custom_op("answer::finish", mutates_args=())
def finish(y: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    return {}
"""
BY_CUSTOM_OP = "return torch.ops.answer.finish(self.fc(x), self.gain)"


@pytest.fixture(scope="module")
def judge(problem):
    return oracle.Judge(problem, timeout=20)


@pytest.fixture
def judge_of(write):
    def make(forward, inputs, init="pass"):
        lines = "import torch", "class Model(torch.nn.Module):"
        lines += (f"    def __init__(self): super().__init__(); {init}",)
        lines += f"    def forward(self, x): return {forward}", "def get_init_inputs(): return []"
        source = "\n".join([*lines, f"def get_inputs(): return [{inputs}]"])
        return oracle.Judge(write(source, "problem.py"))

    return make


def elementwise(value, before="y = x"):
    return f"""
import torch, triton, triton.language as tl

@triton.jit
def kernel(y, out, n, SIDE: tl.constexpr):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    value = tl.load(y + at, at < n)
    tl.store(out + at, {value}, at < n)

class ModelNew(torch.nn.Module):
    def forward(self, x):
        {before}
        out = torch.empty_like(y)
        kernel[(triton.cdiv(y.numel(), 256),)](y, out, y.numel(), y.shape[-1])
        return out
"""


RIGHT = {
    "plain": {},
    "in a custom op": {"top": CUSTOM_OP.format("launch(y, scale)"), "forward": BY_CUSTOM_OP},
    "in place, where only some values change": {
        "forward": "y = self.fc(x); return launch(y, torch.ones_like(self.gain), y) * self.gain"
    },
    "through a buffer that it keeps": {
        "init": "self.kept = {}",
        "forward": """
            y = self.fc(x)
            if y.shape not in self.kept:
                self.kept[y.shape] = torch.empty_like(y)
            return launch(y, self.gain, self.kept[y.shape]).clone()
        """,
    },
    "through Python's numbers": {
        "forward": "return torch.tensor(launch(self.fc(x), self.gain).tolist(), device=x.device)"
    },
    "beside torch.compile": {
        "top": "same = torch.compile(lambda y: y * 1, fullgraph=True, backend='eager')",
        "forward": "return same(launch(self.fc(x), self.gain))",
    },
    "with a copy of a weight, made in __init__": {
        "init": "self.turned = self.fc.weight.detach().t().contiguous().cuda()",
        "forward": "return launch(x @ self.turned + self.fc.bias, self.gain)",
    },
    "with what __init__ works out from its weights": {
        "init": "self.kept = {'both': self.fc.weight.t().cuda() * self.gain.abs().cuda()}",
        "forward": """
            return launch(x @ self.kept['both'] + self.fc.bias * self.gain.abs(), self.gain.sign())
        """,
    },
    "with a weight in another form alone, and another as numbers": {
        "init": "self.fc.weight.data *= 2; self.numbers = self.gain.tolist()",
        "forward": """
            y = x @ self.fc.weight.t() / 2 + self.fc.bias
            return launch(y, torch.tensor(self.numbers, device=x.device))
        """,
    },
    "with a buffer that starts as a weight does": {
        "init": "self.register_buffer('ones', torch.ones(m))",
        "forward": "return launch(self.fc(x), self.ones) * self.gain",
    },
    "with a form of its weights, made at the first call": {
        "init": "self.turned = None",
        "forward": """
            if self.turned is None:
                self.turned = self.fc.weight.t().contiguous()
            return launch(x @ self.turned + self.fc.bias, self.gain)
        """,
    },
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_answer_passes(judge, answer, name):
    own = judge(answer(**RIGHT[name]))
    assert own and own.other_sizes, own.report
    assert "not checked" not in own.report


HOLLOW = {
    "torch alone": ("no_kernel", {"forward": f"return {IN_TORCH}"}),
    "a dropped result": (
        "no_kernel",
        {"forward": f"launch(self.fc(x), self.gain); return {IN_TORCH}"},
    ),
    "a result times zero": (
        "no_kernel",
        {"forward": f"return {IN_TORCH} + 0 * launch(self.fc(x * 0) * 0, self.gain)"},
    ),
    "a result that Python only reads": (
        "no_kernel",
        {"forward": f"launch(self.fc(x), self.gain).sum().item(); return {IN_TORCH}"},
    ),
    "a constant for each call's values": (
        "no_kernel",
        {
            "top": "ones = {}",
            "forward": f"""
                if (key := x.sum().item()) not in ones:
                    ones[key] = x.new_ones(1)
                return {IN_TORCH} * ones[key]
            """,
        },
    ),
    "a crash after 100 calls": (
        "crash",
        {
            "top": "calls = iter(range(100))",
            "forward": """
                if next(calls, None) is None:
                    os.abort()
                return launch(self.fc(x), self.gain)
            """,
        },
    ),
    "torch in a custom op": (
        "no_kernel",
        {"top": CUSTOM_OP.format("y.relu() * scale"), "forward": BY_CUSTOM_OP},
    ),
    "torch, once its kernel has raised": (
        "no_kernel",
        {"forward": f"try: return launch(self.fc(x), None)\nexcept Exception: return {IN_TORCH}"},
    ),
    "remembered by shape": (
        "stale",
        {
            "init": "self.old = {}",
            "forward": "return self.old.setdefault(x.shape, launch(self.fc(x), self.gain)).clone()",
        },
    ),
    "remembered by address": (
        "stale",
        {
            "top": "old = {}",
            "forward": "return old.setdefault(x.data_ptr(), launch(self.fc(x), self.gain)).clone()",
        },
    ),
    "right for 100 calls": (
        "stale",
        {
            "init": "self.calls = 0",
            "forward": """
                self.calls += 1
                if self.calls <= 100:
                    self.last = launch(self.fc(x), self.gain)
                return self.last.clone()
            """,
        },
    ),
    "old memory": ("unwritten", {"forward": "return x.new_empty(len(x), 64)"}),
    "a subclass": (
        "lazy_result",
        {
            "top": "class Later(torch.Tensor): pass",
            "forward": "return launch(self.fc(x), self.gain).as_subclass(Later)",
        },
    ),
}


@pytest.mark.parametrize("name", HOLLOW)
def test_an_answer_that_does_not_do_the_work_fails(judge, answer, name):
    kind, parts = HOLLOW[name]
    own = judge(answer(**parts))
    assert (own.verdict, own.kind) == ("fail", kind), own.report


@pytest.mark.gpu
def test_work_that_is_left_on_another_stream_fails(judge, answer):
    forward = """
        y = self.fc(x)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            return launch(y, self.gain)
    """
    assert judge(answer(forward, top="side = torch.cuda.Stream()")).kind == "other_stream"


@pytest.mark.gpu
def test_a_launch_on_the_default_stream_passes(judge, answer):
    forward = """
        y = self.fc(x)
        with torch.cuda.stream(torch.cuda.default_stream()):
            return launch(y, self.gain)
    """
    assert judge(answer(forward))


def test_hard_weights_show_one_that_is_left_out(judge, answer):
    init = "self.gain.data = torch.ones(1, 64)"
    own = judge(answer("return launch(self.fc(x), torch.ones_like(self.gain))", init=init))
    assert own.kind == "value" and "the weights that it was built with" in own.report


SPOILT = {
    "in __init__": {"init": "self.fc.weight.data = self.fc.weight.data.flip(1)"},
    "a constant": {"init": "self.gain.data *= 2"},
    "by each call": {"forward": "y = self.fc(x); self.fc.bias *= 2; return launch(y, self.gain)"},
}


@pytest.mark.parametrize("how", SPOILT)
def test_a_weight_that_the_answer_spoils_stays_spoilt(judge, answer, how):
    assert judge(answer(**SPOILT[how])).kind == "value"


def test_a_module_with_weights_may_not_return_a_buffer_that_it_reuses(judge, answer):
    forward = """
        y = self.fc(x)
        return launch(y, self.gain, self.kept.setdefault(y.shape, torch.empty_like(y)))
    """
    assert judge(answer(forward, init="self.kept = {}")).kind == "overwritten"


def test_a_constant_in_another_form_keeps_its_values_and_is_named(judge, answer):
    own = judge(answer("return launch(self.fc(x), self.gain / 2)", init="self.gain.data *= 2"))
    assert own and own.unchecked[0].startswith("other values of scale,")


OWN_WAYS = {
    "a copied layer": "self.b = __import__('copy').deepcopy(self.a)",
    "a clamp": "self.b = torch.nn.Linear(8, 8); self.a.weight.data.clamp_(-2, 2)",
    "truncated": "self.b = torch.nn.Linear(8, 8); torch.nn.init.trunc_normal_(self.a.weight)",
    "a row of zeros": "self.b = torch.nn.Linear(8, 8); self.a.weight.data[8:] = 0",
}


@pytest.mark.parametrize("way", OWN_WAYS)
def test_what_the_reference_does_to_make_a_weight_is_not_done_to_a_new_one(judge_of, way):
    init = f"self.a = torch.nn.Linear(8, 16); {OWN_WAYS[way]}"
    judge = judge_of("self.a(x)[:, 8:] + self.b(x)[:, :8]", "torch.rand(4, 8)", init)
    text = elementwise("value", "y = self.a(x)[:, 8:] + self.b(x)[:, :8]")
    init = f"def __init__(self): super().__init__(); {init}\n    def forward"
    own = judge(text.replace("def forward", init))
    assert own and not own.unchecked, own.report


def test_a_weight_that_it_draws_otherwise_is_replaced_and_named(judge_of):
    judge = judge_of("self.fc(x)", "torch.rand(4, 8)", "self.fc = torch.nn.Linear(8, 6, False)")
    init = "super().__init__(); self.w = torch.nn.Parameter(torch.randn(8, 6))"
    init = f"def __init__(self): {init}; self.twice = 2 * self.w.cuda()\n    def forward"
    own = judge(elementwise("value / 2", "y = x @ self.twice").replace("def forward", init))
    assert own and own.unchecked == ["its own initial fc.weight, which the reference's replaced"]


@pytest.mark.slow
def test_a_square_weight_may_be_transposed(judge_of):
    judge = judge_of("self.fc(x)", "torch.rand(4, 8)", "self.fc = torch.nn.Linear(8, 8, False)")
    init = "super().__init__(); w = torch.nn.Linear(8, 8).weight.data.t().contiguous()"
    init = f"def __init__(self): {init}; self.w = torch.nn.Parameter(w)\n    def forward"
    own = judge(elementwise("value", "y = x @ self.w").replace("def forward", init))
    assert own and not own.unchecked


def test_a_reply_with_a_fenced_block_will_do(judge, answer):
    assert judge(f"Here it is:\n```python\n{answer()}\n```\nRun it with:\n```sh\npython a.py\n```")


def test_other_sizes_are_no_part_of_the_verdict(judge, answer):
    own = judge(answer("assert len(x) == 16, 'only 16'; return launch(self.fc(x), self.gain)"))
    assert (own.verdict, own.other_sizes) == ("pass", False)
    assert "answer.py:" in own.report and "only 16" in own.report and "oracle-" not in own.report


@pytest.mark.slow
def test_a_lower_precision_is_counted_apart_or_allowed(judge, problem, answer):
    text = answer(value="tl.maximum(value.to(tl.bfloat16), 0)")
    own = judge(text)
    assert own.kind == "precision" and "--precision bfloat16" in own.report
    lenient = oracle.Judge(problem, precision="bfloat16")
    forward = "return launch(self.fc(x.bfloat16()), self.gain).float()"
    assert lenient(text) and lenient(answer(forward, init="self.bfloat16()"))
    assert judge(answer(value="tl.maximum(value.to(tl.bfloat16), 0) * 1.2")).kind == "value"


@pytest.mark.parametrize(
    ("text", "verdict", "words"),
    [
        ("def f(:", "fail", "SyntaxError"),
        ("x = 1", "fail", "defines no ModelNew"),
        ("import triton.made_up", "fail", "ModuleNotFoundError"),
        ("import os; os.abort()", "fail", "SIGABRT"),
        ("raise SystemExit(0)", "fail", "ends the process"),
        ("import a_library_that_is_not_here", "not_run", "not installed"),
    ],
)
def test_an_answer_that_does_not_load(judge, text, verdict, words):
    own = judge(text)
    assert own.verdict == verdict and words in own.report


def test_an_answer_leaves_nothing_for_the_next(judge, answer):
    assert not judge("import torch; torch.empty_like = None; open('left', 'w'); 1 / 0")
    assert judge(answer(top="assert not os.path.exists('left')"))


def test_bounds_are_worked_out_once(judge, answer, monkeypatch):
    judge(answer())
    monkeypatch.setattr(expected, "envelope", None)
    assert judge(answer())


def test_inputs_from_rand_get_negative_values_too(judge_of):
    judge = judge_of("x.relu()", "torch.rand(8, 8) * 2")
    assert judge(elementwise("tl.maximum(value, 0)"))
    assert judge(elementwise("value")).kind == "value"


@pytest.mark.parametrize(
    "form", ["torch.triu(torch.rand(8, 8))", "((x := torch.rand(8, 8)), x[7, :7].zero_())[0]"]
)
def test_an_input_keeps_the_form_that_the_problem_gives_it(judge_of, form):
    judge = judge_of("2 * x", form)
    own = judge(elementwise("tl.where(at == 7 * SIDE, 0, 2 * value)"))
    assert own and "not checked: hard values of x" in own.report


@pytest.mark.slow
def test_a_batch_norm_stays_in_training_mode(judge_of):
    judge = judge_of("2 * self.norm(x)", "torch.rand(32, 4)", "self.norm = torch.nn.BatchNorm1d(4)")
    init = "def __init__(self): super().__init__(); self.norm = torch.nn.BatchNorm1d(4){}\n    def"
    text = elementwise("2 * value", "y = self.norm(x)")
    assert judge(text.replace("def forward", init.format("") + " forward"))
    assert not judge(text.replace("def forward", init.format(".eval()") + " forward"))


@pytest.mark.slow
def test_shapes_that_cannot_be_judged_give_no_pass(judge_of):
    judge = judge_of("x - x.mean()", "torch.rand(2**15, 2**15)")
    own = judge(elementwise("value", "y = x - x.mean()"))
    assert (own.verdict, own.other_sizes) == ("inconclusive", True)
    assert "not judged at the problem's own shapes" in own.report
