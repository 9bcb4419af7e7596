"""Which functions are composed for complex operands.

A composition that was written for real numbers may lack a conjugate, or compare what has no order.
So only those that are listed here are given complex operands, and a test tries each.
"""

import operator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.array import ON_COMPLEX
from eggtile.frontends.numpy.arrays.operands import implements

_MOVING = """
    append array array_split asanyarray asarray ascontiguousarray asfortranarray astype atleast_1d
    atleast_2d atleast_3d block broadcast_arrays broadcast_to choose column_stack compress
    concatenate copy copyto delete diag diagflat diagonal dsplit dstack empty_like expand_dims
    fill_diagonal flip fliplr flipud full full_like hsplit hstack insert matrix_transpose meshgrid
    moveaxis ones_like pad put put_along_axis putmask ravel repeat reshape resize roll rollaxis
    rot90 select split squeeze stack swapaxes take take_along_axis tile transpose tril triu unstack
    vsplit vstack where zeros_like linalg.diagonal linalg.matrix_transpose ndarray.astype
    ndarray.copy ndarray.fill ndarray.flatten ndarray.item ndarray.reshape ndarray.transpose
    ndarray.view argwhere extract from_dlpack ix_ place trim_zeros
"""
_ASKING = """
    may_share_memory shares_memory
    diag_indices_from iscomplexobj isrealobj ndim result_type shape size tril_indices_from
    triu_indices_from
"""
_COMPUTING = """
    all allclose angle any apply_along_axis around array_equal average convolve correlate
    count_nonzero cov cross cumprod cumsum cumulative_prod cumulative_sum diff dot ediff1d einsum
    flatnonzero gradient imag inner isclose iscomplex isreal kron linspace mean nan_to_num
    nancumprod nancumsum nanmean nanprod nanstd nansum nanvar nonzero outer piecewise polyder
    polyval prod real round std sum tensordot trace trapezoid vander var vdot linalg.cross
    linalg.matmul linalg.matrix_norm linalg.matrix_power linalg.multi_dot linalg.norm linalg.outer
    linalg.tensordot linalg.trace linalg.vecdot linalg.vector_norm ndarray.conjugate ufunc.__call__
    ufunc.accumulate ufunc.at ufunc.outer ufunc.reduce
"""

COMPOSED = {
    *(operator.attrgetter(name)(np) for name in (_MOVING + _ASKING + _COMPUTING).split()),
    *(type(grid).__getitem__ for grid in (np.mgrid, np.r_)),
    np.ndarray.__dlpack__,  # which has a refusal of its own
    sliding_window_view,
    operator.call,
    operator.getitem,
    operator.setitem,
}


@implements(ON_COMPLEX)
def require_composed(key: object, name: str) -> None:
    if key not in COMPOSED:
        raise Unsupported(located(f"{name} of complex numbers is not supported"))
