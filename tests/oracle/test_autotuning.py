"""`accuracy_check`, called as Helion's autotuner calls it."""

import pytest

import oracle
from oracle.envelope import expected

torch = pytest.importorskip("torch")


@pytest.fixture
def inputs():
    torch.manual_seed(0)
    return torch.randn(8, 4096), torch.randn(4096, 8)


def test_a_config_is_held_to_the_reference_and_not_to_the_baseline(inputs, monkeypatch):
    a, b = inputs
    check, baseline = oracle.accuracy_check(torch.matmul, a, b), torch.zeros(8, 8)
    check(a @ b, baseline)
    monkeypatch.setattr(expected, "envelope", None)  # the bounds are kept
    check(sum(x @ y for x, y in zip(a.split(64, 1), b.split(64), strict=True)), baseline)
    with pytest.raises(AssertionError):
        check(a @ b * 1.001, baseline)
    with pytest.raises(oracle.OracleError, match="other inputs"):
        check(a[:4] @ b, baseline[:4])


@pytest.mark.parametrize("returns", [lambda x, y: None, lambda x, y: (x, y)])
def test_arguments_that_a_kernel_writes_to_are_judged_too(returns):
    def reference(x, y):
        return returns(x.mul_(3), y)

    x, y = torch.randn(2, 64)
    check, baseline, after = oracle.accuracy_check(reference, x, y), returns(x, y), [x, y]
    check(returns(3 * x, y), baseline)
    check([3 * x, y], after)
    for wrong in [9 * x, y], [3 * x, 2 * y]:
        check(returns(3 * x, y), baseline)
        with pytest.raises(AssertionError):
            check(wrong, after)


@pytest.mark.parametrize("wrap", [lambda y: y, lambda y: (y,)])
def test_a_result_of_its_inputs_shape_is_not_taken_for_them(wrap):
    x = torch.randn(64)
    check = oracle.accuracy_check(lambda x: wrap(x.exp()), x)
    for _ in range(3):  # each tuning has a baseline of its own
        check(wrap(x.exp()), wrap(x.exp()))
    with pytest.raises(AssertionError):
        check(wrap(x), wrap(x.exp()))
