import inspect

import pytest
from hypothesis import given
from hypothesis import strategies as st

import oracle
from oracle import Array, DeclarationError, Dim, OneOf
from oracle.declare.sizes import Shape
from oracle.declare.subject_options import make_subject

X = {"x": Array("rows cols")}


def identity(x):
    return x


def test_ops_and_subjects_take_their_names_and_stay_callable():
    op = oracle.op(inputs=X)(identity)
    subject = op.subject(framework="numpy", name="plus one")(lambda renamed: renamed + 1)
    assert (op.name, op(1), subject.name, subject(1)) == ("identity", 1, "plus one", 2)


def test_a_subject_can_be_made_without_being_registered():
    op = oracle.op(inputs=X, agrees_with=identity)(identity)
    assert make_subject(op, identity, framework="numpy")(1) == 1
    op.cases()
    assert op.trusted and not op.subjects


def test_the_decorator_has_the_keywords_and_defaults_of_make_subject():
    def keywords(function):
        parameters = inspect.signature(function).parameters.values()
        return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}

    assert keywords(oracle.Op.subject) == keywords(make_subject)


@given(st.integers(0, 999), st.integers(1, 999))
def test_shapes_do_arithmetic(a, b):
    shape = Shape("a 2 * b cdiv(a, b) ( a+b )//2 7")
    assert shape({"a": a, "b": b}) == (a, 2 * b, -(-a // b), (a + b) // 2, 7)


@given(st.text("ab12+*/%(),._ '", max_size=8))
def test_any_text_is_a_shape_or_a_clear_error(text):
    try:
        shape = Shape(text)
        assert all(type(n) is int for n in shape(dict.fromkeys(shape.names, 3)))
    except DeclarationError as error:
        assert "size" in str(error)


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: Array("n", ["flaot32"]), "did you mean 'float32'"),
        (lambda: Array("x.y"), "may hold only"),
        (lambda: oracle.op(abs), r"write @oracle.op\(inputs="),
        (lambda: oracle.op(inputs={"x": Array("n")})(abs).subject(abs), "write @my_op.subject"),
        (lambda: Array("n", range=(2, 1)), "range"),
        (lambda: Array("n", specials=["infinity"]), "unknown special"),
        (lambda: Dim(min=5, max=7, multiple_of=4), "no size satisfies"),
        (lambda: OneOf([1, 2]), "OneOf takes"),
        (lambda: oracle.op(inputs=X, dims={"col": Dim()})(identity), "did you mean 'cols'"),
        (lambda: oracle.op(inputs=X, grad=["y"])(identity), "input in grad"),
        (lambda: oracle.op(inputs=X, examples=[{"rows": 1}])(identity), "no size for cols"),
        (lambda: oracle.op(inputs=X)(lambda x, y: x), "cannot be called with"),
        (lambda: oracle.op(inputs=X)(lambda y: y), "unknown parameter 'x'"),
        (lambda: oracle.op(inputs={"x": Array("n", dtype_of="x")})(identity), "dtype_of"),
        (
            lambda: oracle.op(inputs=X)(identity).subject(framework="pytorch")(identity),
            "did you mean 'torch'",
        ),
        (
            lambda: oracle.op(inputs=X)(identity).subject(framework="jax", out=["y"])(identity),
            "out must",
        ),
        (
            lambda: oracle.op(inputs=X)(identity).subject(framework="numpy")(lambda: 0),
            "cannot be called",
        ),
        (
            lambda: oracle.op(inputs=X)(identity).subject(framework="numpy", dtypes=["bf16"])(
                identity
            ),
            "dtype",
        ),
    ],
)
def test_a_wrong_declaration_says_what_is_wrong(declare, words):
    with pytest.raises(DeclarationError, match=words):
        declare()
