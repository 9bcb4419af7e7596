"""PyTorch's operators. `generator.rows` has the notation."""

from fuzz.programs.generator import rows

# What networks are mostly made of
_LAYERS = """
    k = each(x, 1, 2, 3, 3) => g = one(1, 1, x.shape[1], 2) => n = g * one(1, 3, 8) =>
        F.conv{len(k)}d({x}, {new(x, n, x.shape[1] // g, *k)}, {one(None, new(x, n))},
        {each(x, 1, 1, 2, 3)}, {each(x, 0, 1, 2)}, {each(x, 1, 1, 2)}, {g})
    k = each(x, 3) => F.conv{len(k)}d({x}, {new(x, channels(), x.shape[1], *k)}, padding=1)
    k = each(x, 1, 2, 3, 4) => F.conv_transpose{len(k)}d({x}, {new(x, x.shape[1], 3, *k)}, None,
        {each(x, 1, 2, 3)}, {each(x, 0, 1)}, {each(x, 0, 0, 1)}, 1, {each(x, 1, 1, 2)})
    k = each(x, 2, 3) => F.max_pool{len(k)}d({x}, {k}, {each(x, 1, 2, 3)}, {each(x, 0, 1)},
        {each(x, 1, 1, 2)}, {flag()})
    k = each(x, 2, 3) => F.avg_pool{len(k)}d({x}, {k}, {each(x, 1, 2, 3)}, {each(x, 0, 1)},
        {flag()}, {flag()})
    k = each(x, 1, 2, 5) => F.adaptive_{one('avg', 'avg', 'max')}_pool{len(k)}d({x}, {k})
    x.ndim > 1 => c = x.shape[1] => F.batch_norm({x}, {new(x, c)}.detach().clone(),
        {positive(x, c)}.detach().clone(), {new(x, c)}, {new(x, c)}, {flag()})
    F.{one('relu', 'gelu', 'silu', 'tanh', 'sigmoid')}({x})
    {x} {one('+', '-', '*')} {one(like(x), partner(x))}
    x.ndim => n = extent() => F.linear({x}, {new(x, n, x.shape[-1])}, {one(None, new(x, n))})
    x.ndim > 1 => {x} @ {new(x, *x.shape[:-2], x.shape[-1], extent())}
    {x}.{one('softmax', 'log_softmax')}({axis(x)})
    x.ndim => n = x.shape[-1] => F.layer_norm({x}, {x}.shape[-1:], {new(x, n)}, {new(x, n)})
    x.ndim in (3, 4) => k = new(x, *x.shape[:-2], extent(), x.shape[-1]) =>
        F.scaled_dot_product_attention({x}, {k}, {like(k)}, is_causal={flag()})
"""

# AOTAutograd gets the gradient of an overlapping view wrong if that is a result, hence the `* 1`.
_MOVES = """
    {x}.permute({order(x)}).{one('clone', 'contiguous', 'neg', 'abs')}()
    {x}.transpose({axis(x)}, {axis(x)})
    {x}[{slices(x, (1, 1, 2, 3))}]
    {x}.{one('flatten()', 'reshape(-1, 2)', 'squeeze()', 't()', 'detach()', 'tril(1)', 'triu()')}
    {x}.unsqueeze(0).expand(2, *{x}.shape)
    torch.{one('t', 'squeeze', 'alias', 'diagonal')}_copy({x})
    torch.{one('unsqueeze_copy', 'unbind_copy', 'unbind')}({x}[:4], 0)[-1]
    torch.{one('transpose_copy', 'select_copy', 'slice_copy')}({x}, 0, -1)
    torch.{one('permute_copy', 'view_copy', 'expand_copy')}({x}.flatten(), [-1])
    torch.{one('cat', 'stack')}([{x}, {like(x)}], {axis(x)})
    torch.{one('split', 'unsafe_split')}({x}[:9], 2)[-1]
    x.ndim => torch.{one('split_with_sizes', 'split_with_sizes_copy', 'unsafe_split_with_sizes')}(
        {x}, [1, {x}.shape[0] - 1])[1]
    {x}.roll({one(1, -2, 5)}, {axis(x)}).flip({axis(x)})
    {x}.repeat({[one(1, 1, 2) for _ in (2, *x.shape)]})
    torch.{one('Tensor.unfold', 'unfold_copy')}({x}, {axis(x)}, {one(2, 3)}, {one(1, 2)}) * 1
    {x}.diagonal({one(0, 1, -1)}, {axis(x)}, {axis(x)})
    torch.{one('as_strided', 'as_strided_copy')}({x}.flatten().clone(), (2, 3), (3, 2), 1)
    torch.as_strided_scatter({x}.flatten().clone(), {new(x, 2, 2)}, (2, 2), (1, 3), 1)
    F.pad({x}, {[one(0, 1, 2, -1) for _ in range(2 * min(x.ndim, 2))]}, value=1)
    F.pad({x}, {each(x, 0, 1, 2) + each(x, 0, 1)}, {one('reflect', 'replicate', 'circular')!r})
    torch.where({mask(*x.shape[one(0, 1):])}, {x}, {one(partner(x), 1)})
    {x}.masked_fill({mask(*x.shape[-1:])}, 1)
    a = axis(x) => {x}.index_select({a}, {indices(x.shape[a], extent())})
    x.ndim => {x}.gather(-1, {indices(x.shape[-1], *x.shape[:-1], extent())})
    x.ndim > 1 => {x}[{one(':', indices(x.shape[0], 4))}, {indices(x.shape[1], 4, negative=True)}]
    x.ndim == 2 => F.embedding({indices(x.shape[0], 3, extent())}, {x})
    x.ndim => {x}.scatter(-1, {indices(x.shape[-1], *x.shape[:-1], 1)}, {new(x, *x.shape[:-1], 1)})
    x.ndim => {x}.index_copy(0, {distinct(x.shape[0], 2)}, {new(x, 2, *x.shape[1:])})
    s = slices(x, (1, 1, 2, 3)) => {r} = {x}.clone(); {r}[{s}] = {like(x)}[{s}]
    x.ndim => {r} = {x}.clone(); {r}[{distinct(x.shape[0], 2)}] = 1; {r}[0].zero_()
    x.ndim > 1 => {r} = {x}.clone(); {r}.diagonal().fill_(1)
    torch.stack([{x}, torch.{one('zeros', 'ones')}_like({x}), torch.full_like({x}, 1)])
    torch.stack([{x}, {x}.new_{one('zeros', 'ones')}({x}.shape), {x}.new_full({x}.shape, 1)])
    torch.stack([{x}, torch.{one('zeros', 'ones')}({x}.shape), torch.full({x}.shape, 2)])
    {one(f'torch.empty_like({x})', f'{x}.new_empty({x}.shape)',
        f'torch.empty({x}.shape)')}.copy_({x})
    x.ndim => torch.where(torch.arange({x}.shape[-1]) % 3 == 1, {x}, torch.tensor(1))
    x.ndim == 2 => torch.where(torch.eye(*{x}.shape) > 0, {x}, {like(x)})
    F.interpolate({x}, scale_factor={each(x, 1, 2, 3)})
    F.pixel_{one('', 'un')}shuffle({x}, 2)
"""

_SELECTS = """
    torch.{one('maximum', 'minimum', 'fmax', 'fmin', 'clamp_min', 'clamp_max')}({x}, {partner(x)})
    {x}.{one('clamp(0, 2)', 'max()', 'min()')}
    {x}.{one('amax', 'amin')}({some_axes(x)}, {flag()})
    {x}.{one('max', 'min', 'cummax', 'cummin')}({axis(x)}).values
"""

_JUMPS = """
    {x}.{one('ceil', 'floor', 'round', 'trunc', 'sign', 'sgn', 'signbit', 'isnan', 'isinf')}()
    torch.{one('eq', 'ne', 'lt', 'le', 'gt', 'ge')}({x}, {partner(x)})
    torch.logical_{one('and', 'or', 'xor')}({x}, {partner(x)}).logical_not()
    not x.floating => ~torch.bitwise_{one('and', 'or', 'xor')}({x}, {like(x)})
    not x.floating => {x} {one('+', '-', '*', '&', '|', '^')} {like(x)}
    not x.floating => {x} {one('//', '%', '<<', '>>')} {positive(x)}
    not x.floating => torch.{one('fmod', 'bitwise_left_shift', 'bitwise_right_shift')}({x}, 3)
    not x.floating => {x}.{one('sum', 'cumsum')}({axis(x)})
    x.ndim == 2 => torch._int_mm(({x} > 0).to(torch.int8), {mask(x.shape[1], 8)}.to(torch.int8))
    {x}.{one('any', 'all', 'argmax', 'argmin')}({axis(x)})
    {x}.{one('max', 'min', 'cummax')}({axis(x)}).indices
    {x}.clamp(0, 99).to(torch.{one('float32', 'float64', 'int64', 'uint8', 'bool')})
    torch._foreach_{one('ceil', 'floor', 'round', 'trunc', 'sign')}([{x}, {like(x)}])[0]
    torch.copysign({like(x)}, {x})
"""

_FORMULA = """
    {x}.{one('exp', 'exp2', 'expm1', 'erf', 'erfc', 'sin', 'cos')}()
    {x}.{one('atan', 'sinh', 'cosh', 'asinh', 'square')}()
    ({x}.tanh() * 0.9).{one('acos', 'asin', 'atanh', 'tan', 'log1p')}()
    ({x} * {x} + 2).{one('log', 'log2', 'log10', 'sqrt', 'rsqrt', 'reciprocal', 'acosh')}()
    F.{one('elu', 'leaky_relu', 'hardtanh', 'hardsigmoid', 'hardswish', 'mish', 'softplus')}({x})
    torch.{one('div', 'true_divide', 'atan2', 'hypot', 'logaddexp', 'logaddexp2', 'rsub')}({x},
        {positive(x, *x.shape[-1:])})
    {positive(x, *x.shape[-1:])} ** {x}
    torch.{one('addcmul', 'addcdiv', 'lerp')}({x}, {like(x)}, {positive(x, *x.shape)})
    {x}.{one('sum', 'mean', 'var', 'std', 'logsumexp')}({some_axes(x)}, keepdim={flag()})
    torch.var_mean({x}, {axis(x)})[{one(0, 1)}]
    torch.linalg.vector_norm({x}, {one(1, 2, 3)}, {axis(x)})
    {x}.cumsum({axis(x)})
    a = axis(x) => x.shape[a] < 7 => {x}.{one('prod', 'cumprod')}({a})
    x.ndim in (1, 2) => {x} @ {new(x, x.shape[-1])}
    x.ndim == 2 => torch.addmv({new(x, x.shape[0])}, {x}, {new(x, x.shape[1])}, alpha=2)
    x.ndim == 3 => torch.{one('baddbmm', 'addbmm')}({new(x, 5)}, {x},
        {new(x, x.shape[0], x.shape[2], 5)}, beta=0.5)
    x.ndim > 1 => c = x.shape[1] => F.group_norm({x}, {one(1, 2, c)}, {new(x, c)}, {new(x, c)})
    x.ndim > 2 => F.{one('instance_norm', 'normalize')}({x})
    x.ndim => F.rms_norm({x}, {x}.shape[-1:], {new(x, x.shape[-1])})
    k = each(x, 2, 5, 12) => F.interpolate({x}, {k}, align_corners={flag()},
        mode={['linear', 'bilinear', 'trilinear'][len(k) - 1]!r})
    x.ndim == 3 and x.shape[2] < 40 => n = x.shape[2] => torch._native_multi_head_attention({x},
        {x}, {x}, {n}, {one(1, 2, n)}, {new(x, 3 * n, n)} / 4, {new(x, 3 * n)}, {new(x, n, n)},
        {new(x, n)})[{one(0, 1)}]
    x.ndim == 4 => F.unfold({x}, 2, padding={one(0, 1)})
    x.ndim > 1 => F.cross_entropy({x}, {indices(x.shape[1], x.shape[0], *x.shape[2:])},
        {positive(x, x.shape[1])}.detach(), reduction={one('none', 'mean', 'sum')!r})
    x.ndim => s = (*x.shape[:-1], 4) => {x}.scatter_add(-1, {indices(x.shape[-1], *s)},
        {new(x, *s)})
    x.ndim => s = (4, *x.shape[1:]) => {x}.scatter_reduce(0, {indices(x.shape[0], *s)},
        {new(x, *s)},
        {one('sum', 'prod', 'mean', 'amax', 'amin')!r}, include_self={flag()})
    x.ndim => n = extent() => {x}.index_add(0, {indices(x.shape[0], n)}, {new(x, n, *x.shape[1:])})
    x.ndim => {x}.index_reduce(0, {indices(x.shape[0], 3)}, {new(x, 3, *x.shape[1:])}, 'amax')
    x.ndim => {x}.index_put(({indices(x.shape[0], 5)},), {new(x, 5, *x.shape[1:])}, True)
    torch._foreach_{one('abs', 'neg', 'sin', 'cos', 'erf', 'exp', 'expm1', 'tanh',
        'sigmoid')}([{x}])[0]
    torch._foreach_{one('log', 'log1p', 'sqrt', 'rsqrt', 'reciprocal', 'norm')}([{x} * {x} + 1])[0]
    torch._foreach_{one('add', 'sub', 'mul', 'div', 'pow')}([{x}, {like(x)}], 2)[0]
    torch._foreach_{one('maximum', 'minimum', 'clamp_max', 'clamp_min')}([{x}], [{like(x)}])[0]
    torch._foreach_{one('addcmul', 'addcdiv', 'lerp')}([{x}], [{like(x)}], [{positive(x, *x.shape)}]
        {one('', ', [2]')})[0]
"""

DRAWS = {
    **rows(4, formula=_LAYERS),
    **rows(10, moves=_MOVES, selects=_SELECTS, jumps=_JUMPS, formula=_FORMULA),
}
