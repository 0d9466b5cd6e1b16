"""The manual's examples run, its commands and options exist, and its links lead somewhere."""

import linecache
import re
from pathlib import Path

import pytest
import typer.main

import oracle
from oracle.cli import app
from oracle.declare.tolerance_file import policy_for

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
every_page = pytest.mark.parametrize("page", PAGES)

IMPORTS = """
import types, jax, jax.numpy as jnp, numpy as np, torch, oracle
from hypothesis import given, settings
torch.manual_seed(0)
def ones(*shape): return torch.ones(shape, device=device)
def declared(*names, **options):
    inputs = {name: oracle.Array("rows cols") for name in names}
    return oracle.op(inputs=inputs, name="documented", **options)(lambda **inputs: None)
"""
SHORT = """
import functools, torch.nn.functional as F
oracle = types.SimpleNamespace(verify=functools.partial(oracle.verify, cases=3))
"""
# What each page takes for granted, and what must hold after its examples.
AROUND = {
    "README.md": (SHORT + "fused = lambda x, w: rms_norm(x, w)", ""),
    "checking.md": (
        """
cross_entropy = declared("logits", "target", grad=["logits"])
x, a, b = torch.randn(3, 4, 4)
def quantize(x, group): return x * group
codes = x * 32
""",
        "assert features(np.random.default_rng(), types.SimpleNamespace(nodes=2))['x'].shape",
    ),
    "random.md": (SHORT + "x, my_dropout = ones(64), lambda x, p, seed: F.dropout(x, p)", ""),
    "ci.md": ('rms_norm = declared("x", "w", "eps")', "assert len(rms_norm.subjects) == 2"),
    "e4m3.md": (
        "projected, route_weight, y = ones(2, 64), ones(2), ones(2, 32).bfloat16()",
        "assert (y == 0.75).all()  # silu(1), in E4M3",
    ),
    "fuzzing.md": (
        """
rms_norm = oracle.op(inputs={"x": oracle.Array("n")}, name="documented")(lambda x: 2 * x)
my_package = types.SimpleNamespace(rms_norm=lambda x: x + x)
""",
        "test_fused()",
    ),
    "grpo.md": (
        """
rewards, ids, mask = torch.eye(2, device=device)[:1], ones(2, 3).long(), ones(2, 2).bool()
bias = ones(2, 3, 5).requires_grad_()
def model(ids): return types.SimpleNamespace(logits=bias + 0)
""",
        "assert bias.grad[0, 0, 1] < 0 < bias.grad[1, 0, 1]",
    ),
    "judge.md": (
        """
oracle = types.SimpleNamespace(
    Judge=lambda path, precision: lambda text: text, accuracy_check=oracle.accuracy_check
)
completions, helion = ["passes", ""], types.SimpleNamespace(kernel=lambda f, **hook: f(**hook))
a = b = ones(2, 2)
def matmul(autotune_baseline_accuracy_check_fn):
    return types.SimpleNamespace(autotune=lambda _: autotune_baseline_accuracy_check_fn(a @ b, a))
""",
        "assert rewards == [1, 0]",
    ),
    "npu.md": ('my_op = declared("x")', "assert len(my_op.subjects) == 2"),
    "shell.md": ("", "assert sound.shape == (44100,) and np.abs(sound).max() > 0"),
    "sparse_conv.md": (
        """
sites, x = ones(1, 4).int(), ones(1, 2)
w1, w2 = ones(3, 3, 3, 2, 2).requires_grad_(), ones(3, 3, 3, 2, 2)
""",
        "assert w1.grad[1, 1, 1].all()",
    ),
    "steppers.md": ("", "assert smooth(jnp.ones(1), jnp.ones((3, 1)), 3)['total'].shape == (3,)"),
    "torch.md": ("FusedLayerNorm = torch.nn.LayerNorm", "assert 'bias' in norm.inputs"),
    "verify.md": (SHORT + "kernel = reference = lambda x, w, eps: x + w; x = w = ones(2)", ""),
    "webgpu.md": ('row_sum = declared("x")', "assert row_sum.subjects"),
}


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.gpu, pytest.mark.wgpu] * (page == "shell.md"))
        for page in PAGES
        if blocks(page, "python")
    ],
)
def test_the_python_runs(page, device):
    before, after = AROUND[page]
    source = "\n".join([IMPORTS, before, *blocks(page, "python"), after])
    source = source.replace('device="cuda"', f'device="{device}"')
    linecache.cache[page] = len(source), None, source.splitlines(keepends=True), page
    exec(compile(source, page, "exec"), {"device": device, "__name__": __name__})


def test_the_tolerance_files_load(write):
    op = oracle.op(inputs={"x": oracle.Array("n")}, name="fp8_matmul")(lambda x: x)
    texts = [text for page in PAGES for text in blocks(page, "yaml")]
    policies = [policy_for(op, write(text, "tolerances.yaml")) for text in texts]
    assert policies[0].tolerance("", "float32", "out").accumulate_bits == 14


@every_page
def test_commands_have_the_options_shown(page):
    commands = typer.main.get_command(app).commands
    shown = re.findall(r"(?:`|^|\$ |bin/)oracle (\w+)([^`#\n]*)", PAGES[page].read_text(), re.M)
    for name, arguments in shown:
        if options := re.findall(r" (--[\w-]+)", arguments):
            known = {word for x in commands[name].params for word in (*x.opts, *x.secondary_opts)}
            assert set(options) <= known, name


@every_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", PAGES[page].read_text(), flags=re.S)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = PAGES[page].parent / (file or page)
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
        assert anchor in {re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings}
