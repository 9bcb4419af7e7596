"""The rest of NumPy and SciPy, a line for each function. `generator.rows` has the notation."""

from fuzz.programs.generator import rows

_MOVES = """
    np.{one('ravel', 'flipud', 'fliplr', 'squeeze', 'matrix_transpose', 'copy', 'real')}({x})
    np.{one('atleast_1d', 'atleast_2d', 'atleast_3d', 'linalg.diagonal')}({x})
    x.ndim > 1 or x.size < 400 => np.{one('tril', 'triu', 'diag')}({x}, {one(0, 1, -2)})
    np.{one('zeros_like', 'ones_like', 'imag', 'linalg.matrix_transpose', 'asarray')}({x})
    np.{one('swapaxes', 'moveaxis', 'rollaxis')}({x}, {axis(x)}, {axis(x)})
    {x}.{one('flatten', 'ravel', 'copy')}({one('C', 'F')!r})
    np.reshape({x}, {x}.shape[::-1], order='F')
    np.rot90({x}, {one(1, 2, 3)}, ({axis(x)}, {axis(x)}))
    x.size < 200 => np.diagflat({x}, {one(0, 1, -2)})
    np.broadcast_arrays({x}, {partner(x)})[{one(0, 1)}]
    np.{one('split', 'array_split')}({x}, {one(2, 3)}, {axis(x)})[{one(0, 1)}]
    np.{one('hsplit', 'vsplit', 'dsplit')}({x}, [1, 3])[{one(0, 1, 2)}]
    a = axis(x) => x.shape[a] < 9 => np.unstack({x}, axis={a})[-1]
    np.{one('hstack', 'vstack', 'dstack', 'column_stack', 'block')}([{x}, {like(x)}])
    np.append({x}, {like(x)}, {one(None, axis(x))})
    np.insert({x}, {one(0, 1, [0, 1, 1])}, 1, {axis(x)})
    np.delete({x}, {one(0, -1, [0, 2])}, {axis(x)})
    np.resize({x}, {shape()})
    np.full_like({x}, {new(x)})
    x.size < 200 => np.meshgrid({x}.ravel(), {new(x, 3)}, indexing={one('ij', 'xy')!r})[{one(0, 1)}]
    np.roll({x}, {one(1, -3)})
    np.tile({x}, {one((2, 1), (1, 3, 1), (2, 2))})
    a = axis(x) => 0 < x.shape[a] < 9 => np.repeat({x}, {[i % 3 for i in range(x.shape[a])]}, {a})
    np.compress([True, False, True], {x}, {axis(x)})
    np.select([{mask(*x.shape)}, {mask(*x.shape[-1:])}], [{x}, {like(x)}], {new(x)})
    np.choose({indices(2, *x.shape)}, [{x}, {like(x)}])
    x.ndim => np.piecewise({x}, [{mask(*x.shape)}], [np.absolute, 1])
    x.ndim => np.take_along_axis({x}, {indices(x.shape[-1], *x.shape[:-1], extent())}, -1)
    np.take({x}, {indices(50, extent(), negative=True)}, {axis(x)}, mode={one('wrap', 'clip')!r})
    x.ndim > 1 => {x}[np.ix_({indices(x.shape[0], 3)}, {indices(x.shape[1], extent())})]
    x.ndim > 2 => {x}[{indices(x.shape[0], 3)}, :, {indices(x.shape[2], 2, 1)}]
    {x}[np.unravel_index({indices(x.size, 5)}, {x}.shape)]
    x.ndim == 2 => {x}.flat[np.ravel_multi_index(({indices(x.shape[0], 4)},
        {indices(x.shape[1], 4)}), {x}.shape)]
    x.size < 900 => {x}[np.{one('diag', 'tril', 'triu')}_indices_from({x})]
    {r} = {x}.copy(); {r}.fill({new(x)})
    {r} = {x}.copy(); np.copyto({r}, {like(x)}, where={mask(*x.shape[-1:])})
    {r} = {x}.copy(); np.put({r}, {indices(x.size, 4)}, {new(x, 4)})
    {r} = {x}.copy(); np.putmask({r}, {mask(*x.shape)}, {like(x)})
    {r} = {x}.copy(); np.fill_diagonal({r}, {new(x)})
    x.ndim => {r} = {x}.copy(); np.put_along_axis({r}, {indices(x.shape[-1], *x.shape[:-1], 2)},
        {new(x, *x.shape[:-1], 2)}, -1)
    m = mask(*x.shape[:one(1, 9)]) => {r} = {x}.copy(); {r}[{m}] = {like(x)}[{m}]
    {r} = {x}.copy(); {r}[np.nonzero({mask(*x.shape)})] = 1
    {r} = {x}.copy(); {r}.flat[np.flatnonzero({mask(*x.shape)})] = 1
    {r} = {x}.copy(); {r}.T[::2] = {like(x)}.T[::2]; {r}[..., -1:] = {r}[..., :1]
    {r} = np.zeros({x}.shape, {x}.dtype); {r}[1:] = {x}[:-1]; {r}[::3] = {x}[::3]
    {r} = np.empty_like({x}); {r}[::2] = {x}[::2]; {r}[1::2] = {like(x)}[1::2]
    {r} = np.{one('ones', 'zeros', 'empty')}((2, *{x}.shape), {x}.dtype); {r}[0] = {x}; {r}[1] = 1
    np.{one('array', 'asarray', 'ascontiguousarray', 'asfortranarray', 'asanyarray')}({x}.T)
    np.full((2, *{x}.shape), {x})
    x.ndim == 2 => np.where(np.{one('eye', 'tri')}(*{x}.shape, {one(0, 2, -1)}, bool, like={x}),
        {x}, {like(x)})
    x.ndim and x.size < 600 =>
        np.where(np.identity({x}.shape[-1], bool, like={x}), {x}[..., None], 0)
    x.ndim => np.where(np.arange({x}.shape[-1], like={x}) % 3 == 1, {x}, {like(x)})
    np.where(np.indices({x}.shape).sum(0) % 2 == 0, {x}, {like(x)})
    x.ndim == 2 => np.where(np.fromfunction(np.less, {x}.shape), {x}, {like(x)})
    x.ndim => np.where(np.{one('mgrid', 'ogrid')}[:{x}.shape[-1]] % 2 == 0, {x}, {like(x)})
    np.astype({x}, np.result_type({x}))
    np.r_[{x}, {like(x)}]
    np.c_[{x}, {like(x)}]
"""

_SELECTS = """
    np.{one('nanmax', 'nanmin', 'amax', 'amin')}({x}, {axis(x)})
    np.{one('maximum', 'minimum')}.{one('reduce', 'accumulate')}({x}, {axis(x)})
    np.max({x}, {axis(x)}, initial=1, where={mask(*x.shape)})
    np.pad({x}, {one(1, (2, 1))}, {one('maximum', 'minimum')!r})
    np.clip({x}, {new(x)}, {like(x)})
    x.ndim => {r} = {x}.copy(); np.minimum.at({r}, {indices(x.shape[0], 5)},
        {new(x, 5, *x.shape[1:])})
"""

# NumPy's histogram sorts, which goes wrong for bfloat16 with a NaN.
_JUMPS = """
    np.{one('nan_to_num', 'fix', 'around', 'round', 'isposinf', 'isneginf', 'isreal')}({x})
    np.{one('iscomplex', 'count_nonzero', 'any', 'all')}({x})
    np.{one('nanargmax', 'nanargmin', 'count_nonzero')}({x}, {axis(x)})
    np.bool_(np.array_equal({x}, {one(x, like(x))}))
    x.itemsize > 2 => np.bool_(np.{one('isclose', 'allclose')}({x}, {like(x)}, 0, 0.5))
    np.isin({x}, {new(x, 5)})
    np.searchsorted(np.array([-2, -1, 0, 0, 0.5, 3]), {x}, {one('left', 'right')!r})
    np.digitize({x}, np.array([-1, 0, 0.5, 2]), {flag()})
    x.dtype.kind != 'V' => np.histogram({x}, np.array([-1, 0, 0.5, 2]))[0]
    np.logical_{one('and', 'or')}.{one('reduce', 'accumulate')}({x}, {axis(x)})
    np.modf({x})[{one(0, 1)}]
    not x.floating => np.divmod({x}, {like(x)})[{one(0, 1)}]
    not x.floating => np.{one('diff', 'ediff1d', 'ptp', 'trace', 'cumsum', 'nansum')}({x})
    not x.floating and x.size < 2000 => np.{one('add', 'multiply')}.outer({x}, {new(x, 5)})
    not x.floating => {x}[{mask(*x.shape)}].sum()
    not x.floating => np.bincount(({x} > 0).ravel() + {indices(6, x.size)}, minlength=8)
"""

_FORMULA = """
    np.{one('nansum', 'nanmean', 'nanvar', 'nanstd', 'ptp', 'average')}({x}, {axis(x)})
    np.{one('nancumsum', 'cumulative_sum', 'add.reduce', 'add.accumulate')}({x}, axis={axis(x)})
    a = axis(x) => x.shape[a] < 7 =>
        np.{one('nanprod', 'nancumprod', 'cumulative_prod', 'multiply.reduce')}({x}, axis={a})
    a = axis(x) => np.average({x}, {a}, {positive(x, x.shape[a])})
    np.{one('sum', 'mean')}({x}, {axis(x)}, where={mask(*x.shape)})
    {x}[{mask(*x.shape[:1])}].{one('sum', 'mean')}(axis=0)
    np.{one('trace', 'linalg.trace', 'ediff1d', 'sinc', 'linalg.norm', 'linalg.matrix_norm')}({x})
    np.linalg.{one('norm', 'vector_norm')}({x}, ord={one(1, 2, 3, 'np.inf')}, axis={axis(x)})
    x.ndim == 2 and len(x.array) < 200 => np.{one('cov', 'corrcoef')}({x})
    np.diff({x}, {one(1, 2)}, {axis(x)})
    np.{one('gradient', 'trapezoid')}({x}, axis={axis(x)})
    x.error is None and x.itemsize > 2 => np.unwrap({x}, axis={axis(x)})
    np.{one('convolve', 'correlate')}({x}.ravel(), {new(x, one(1, 3, 8))},
        {one('full', 'same', 'valid')!r})
    np.polyval({new(x, 3)}, {x})
    np.polyder({x}.ravel()[:9])
    np.vander({x}.ravel(), 3)
    np.interp({x}, np.array([-2, -1, 0.5, 3]), {new(x, 4)})
    x.size < 40 => np.apply_along_axis(np.cumsum, {axis(x)}, {x})
    np.pad({x}, {one(1, (2, 1))}, {one('mean', 'linear_ramp')!r})
    np.{one('linspace', 'logspace')}({x} / 8, {like(x)} / 8, 4)
    np.{one('vdot', 'vecdot', 'linalg.vecdot')}({x}, {like(x)})
    x.ndim => np.inner({x}, {new(x, 5, x.shape[-1])})
    x.size < 2000 => np.{one('outer', 'linalg.outer', 'kron')}({x}, {new(x, extent() % 20)})
    x.size < 2000 => np.subtract.outer({x}, {new(x, 2, 3)})
    x.ndim => np.matvec({x}, {new(x, x.shape[-1])})
    x.ndim > 1 => np.vecmat({new(x, x.shape[-2])}, {x})
    x.ndim and x.shape[-1] in range(3, 18) =>
        np.{one('cross', 'linalg.cross')}({x}[..., :3], {new(x, 3)})
    x.ndim => np.linalg.matmul({x}, {new(x, x.shape[-1], 4)})
    x.ndim => np.linalg.tensordot({x}, {new(x, x.shape[-1], 4)}, axes=1)
    x.ndim == 2 => np.linalg.multi_dot([{x}, {new(x, x.shape[1], 6)}, {new(x, 6, 9)}])
    np.linalg.matrix_power({x}[..., :5, :5], {one(0, 2, 3)})
    x.ndim == 3 => np.einsum('abc,cd,be->{one('ade', 'eda', 'd', 'abde')}', {x},
        {new(x, x.shape[2], 5)}, {new(x, x.shape[1], 3)})
    np.einsum('{one('ii...->...', '...ii->i...', 'ij...->j...')}', {x}[:4, :4])
    np.reciprocal({positive(x, *x.shape)} + abs({x}))
    np.float_power({positive(x, *x.shape)}, {x})
    {r} = {x}.copy(); np.{one('add', 'multiply')}({r}, {like(x)}, out={r}, where={mask(*x.shape)})
    x.ndim => {r} = {x}.copy(); np.{one('subtract', 'multiply')}.at({r},
        {indices(x.shape[0], 5)}, {new(x, 5, *x.shape[1:])})
    x.size => np.bincount({indices(9, x.size)}, {x}.ravel(), minlength=9)
    special.{one('erf', 'erfc', 'erfcx', 'ndtr', 'log_ndtr', 'expit')}({x})
    special.{one('log_expit', 'exprel', 'exp10')}({x})
    special.{one('logit', 'entr')}(np.tanh({x}) / 4 + 0.5)
    special.{one('xlogy', 'xlog1py', 'rel_entr', 'huber')}(abs({x}) + 1, {positive(x, *x.shape)})
    special.{one('softmax', 'log_softmax', 'logsumexp')}({x}, axis={axis(x)})
    scipy.integrate.trapezoid({x}, axis={axis(x)})
    x.size => scipy.integrate.{one('simpson', 'cumulative_trapezoid')}({x}, axis={axis(x)})
    x.size => scipy.stats.{one('gmean', 'hmean', 'entropy')}(abs({x}) + 1, axis={axis(x)})
    norm.{one('cdf', 'sf', 'pdf', 'logcdf', 'logpdf')}({x}, 0.5, 2)
    x.ndim == 2 => cdist({x}, {new(x, 7, x.shape[1])},
        {one('euclidean', 'sqeuclidean', 'cityblock', 'chebyshev')!r})
"""

DRAWS = rows(10, moves=_MOVES, selects=_SELECTS, jumps=_JUMPS, formula=_FORMULA)
