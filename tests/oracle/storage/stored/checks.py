"""What the stored files beside it were made with. Change none of them."""

import oracle


@oracle.op(
    inputs={"x": oracle.Array("rows cols", ["bfloat16"]), "by": oracle.OneOf(2.0, 4.0)},
    grad=["x"],
)
def scale(x, by):
    return by * x


def backward(by, grad_out):
    return [(by * grad_out).astype(grad_out.dtype)]


@scale.subject(framework="numpy", backward=backward)
def right(x, by):
    return (by * x).astype(x.dtype)


@scale.subject(framework="numpy", backward=backward)
def in_memory_order(x, by):
    return right(x, by).ravel("K").reshape(x.shape)
