"""ONNX's operators. `generator.rows` has the notation."""

from fuzz.programs.generator import rows

# What networks are mostly made of
_LAYERS = """
    g = groups(x) => k = each(x, 1, 2, 3, 3) => n = g * (one(1, 2) if g > 2 else channels()) =>
        Conv<group={g}, {window(x, pads=(0, 1, 2))}>({x}, {new(x, n, x.shape[1] // g, *k)},
        {new(x, n)})
    k = each(x, 3) => Conv<pads={each(x, 1) * 2}>({x}, {new(x, channels(), x.shape[1], *k)})
    g = groups(x) => k = each(x, 1, 2, 3, 4) => ConvTranspose<group={g}, strides={each(x, 1, 2, 3)},
        pads={each(x, 0, 1) + each(x, 0, 1)}, dilations={each(x, 1, 1, 2)}>({x},
        {new(x, x.shape[1], one(1, 3, 8), *k)})
    MaxPool<kernel_shape={each(x, 2, 3)}, ceil_mode={bit()}, {window(x, ceils=True)}>({x})
    AveragePool<kernel_shape={each(x, 2, 3)}, ceil_mode={bit()}, count_include_pad={bit()},
        {window(x, ceils=True)}>({x})
    x.ndim > 1 => c = x.shape[1] => BatchNormalization({x}, {new(x, c)}, {new(x, c)}, {new(x, c)},
        {positive(x, c)})
    {one('Relu', 'Relu', 'Tanh', 'Sigmoid', 'Gelu', 'HardSwish')}({x})
    {one('Add', 'Sub', 'Mul')}({x}, {one(like(x), partner(x))})
    x.ndim => MatMul({x}, {new(x, *one((), x.shape[:-2]), x.shape[-1], extent())})
    {one('Softmax', 'LogSoftmax')}<axis={axis(x)}>({x})
    a = axis(x) => LayerNormalization<axis={a}>({x}, {new(x, *x.shape[a:])}, {new(x, *x.shape[a:])})
"""

_VIEWS = """
    x.ndim => Transpose<perm={order(x)}>({x})
    Concat<axis={axis(x)}>({x}, {like(x)})
    Reshape({x}, {ints(*one((-1,), (0, -1), (-1, 2), (0, 0, -1), (3, -1, 1)))})
    a = some_axes(x) => s = [one(1, 1, 2, 3, -1, -2) for _ in a] =>
        Slice({x}, {ints(*(one(0, 1) if n > 0 else -1 for n in s))},
        {ints(*(one(-1, 2**40) if n > 0 else one(0, -(2**40)) for n in s))}, {ints(*a)}, {ints(*s)})
    x.ndim and min(x.shape) > 2 => Pad<mode="{one('constant', 'reflect', 'edge', 'wrap')}">({x},
        {ints(*(one(0, 0, 1, 2) for _ in x.shape * 2))})
"""

_MOVES = """
    {one('Identity', 'Neg', 'Abs', 'Dropout', 'EyeLike', 'Transpose')}({x})
    Flatten<axis={axis(x)}>({x})
    {one('Unsqueeze', 'Squeeze')}({x}, {ints(axis(x))})
    Expand({x}, {ints(2, *[1] * x.ndim)})
    x.ndim => Tile({x}, {ints(*(one(1, 1, 2, 3) for _ in x.shape))})
    Trilu<upper={bit()}>({x}, {integer(one(0, 1, -2))})
    a = axis(x) => x.shape[a] > 1 => {r}_a, {r} = Split<axis={a}, num_outputs=2>({x})
    Where({mask(*x.shape[one(0, 1):])}, {x}, {partner(x)})
    a = axis(x) => Gather<axis={a}>({x}, {indices(x.shape[a], *shape()[:2], negative=True)})
    x.ndim => GatherElements<axis=-1>({x}, {indices(x.shape[-1], *x.shape[:-1], extent())})
    x.ndim => GatherND({x}, {indices(min(x.shape[:2]), extent(), min(x.ndim, one(1, 2)))})
    x.ndim => ScatterElements({x}, {indices(x.shape[0], 1, *x.shape[1:])},
        {new(x, 1, *x.shape[1:])})
    x.ndim => {r}_i = Unsqueeze({distinct(x.shape[0], 2)}, {ints(1)});
        {r} = ScatterND({x}, {r}_i, {new(x, 2, *x.shape[1:])})
    x.ndim > 2 => TensorScatter({x}, {new(x, *x.shape[:-2], 1, x.shape[-1])},
        {indices(x.shape[-2], x.shape[0])})
    {r}_c = Concat<axis=1>({x}, {like(x)}, {x}, {x});
        {r} = DepthToSpace<blocksize=2, mode="{one('DCR', 'CRD')}">({r}_c)
    {r}_t = Tile({x}, {ints(1, 1, 2, 2)}); {r} = SpaceToDepth<blocksize=2>({r}_t)
    a = axis(x) => x.shape[a] in range(3, 10) => Compress<axis={a}>({x},
        {constant([True, False, True])})
    x.ndim > 1 => ReverseSequence({x}, {indices(x.shape[0], x.shape[1])})
    {r}_s = Shape({x}); {r}_z = ConstantOfShape({r}_s); {r}_c = CastLike({r}_z, {x});
        {r} = Concat<axis={axis(x)}>({r}_c, {x})
    {r}_n = Size({x}); {r}_i = Range({integer(0)}, {r}_n, {integer(3)});
        {r}_f = Reshape({x}, {ints(-1)}); {r} = Gather({r}_f, {r}_i)
    {r}_i = NonZero({constant([0, 1])}); {r} = Gather<axis={axis(x)}>({x}, {r}_i)
    {r}_s = SequenceConstruct({x}, {like(x)}); {r}_t = SequenceInsert({r}_s, {x}, {integer(0)});
        {r}_u = SequenceErase({r}_t, {integer(1)});
        {r} = ConcatFromSequence<axis={axis(x)}, new_axis={bit()}>({r}_u)
    a = axis(x) => x.shape[a] < 30 => {r}_s = SplitToSequence<axis={a}>({x});
        {r}_n = SequenceLength({r}_s); {r}_i = Sub({r}_n, {integer(1)});
        {r} = SequenceAt({r}_s, {r}_i)
    x.dtype == 'float32' => {r}_e = SequenceEmpty(); {r}_s = SequenceInsert({r}_e, {x});
        {r} = SequenceAt({r}_s, {integer(0)})
    {r}_o = Optional({x}); {r}_h = OptionalHasElement({r}_o); {r}_g = OptionalGetElement({r}_o);
        {r} = Where({r}_h, {r}_g, {like(x)})
    {r} = If<then_branch=a () => ({r}_a) {{ {r}_a = Neg({x}) }},
        else_branch=b () => ({r}_b) {{ {r}_b = Identity({like(x)}) }}>({mask()})
    k = each(x, 1, 2, 3) => Resize<mode="nearest", coordinate_transformation_mode="asymmetric",
        nearest_mode="floor">({x}, , , {ints(*x.shape[:2], *np.multiply(k, x.shape[2:]))})
"""

_SELECTS = """
    {one('Max', 'Min')}({x}, {partner(x)})
    Clip({x}, {constant(x.dtype.type(0))}, {constant(x.dtype.type(2))})
    Reduce{one('Max', 'Min')}<keepdims={bit()}>({x}, {ints(*some_axes(x))})
    GlobalMaxPool({x})
    {r}, {r}_i = TopK<axis={axis(x)}, largest={bit()}>({x}, {ints(1)})
"""

_JUMPS = """
    {one('Ceil', 'Floor', 'Round', 'Sign', 'IsNaN', 'IsInf', 'Not', 'BitwiseNot')}({x})
    {one('Equal', 'Less', 'LessOrEqual', 'Greater', 'GreaterOrEqual')}({x}, {partner(x)})
    {r}_l = Less({x}, {like(x)}); {r} = {one('And', 'Or', 'Xor')}({r}_l, {mask(*x.shape[1:])})
    not x.floating => Bitwise{one('And', 'Or', 'Xor')}({x}, {partner(x)})
    not x.floating => {one('Add', 'Sub', 'Mul')}({x}, {partner(x)})
    not x.floating => {one('Div', 'Mod')}({x}, {positive(x, *x.shape[-1:])})
    x.dtype == 'uint8' => BitShift<direction="{one('LEFT', 'RIGHT')}">({x}, {positive(x)})
    {r}_a = Abs({x}); {r}_b = Min({r}_a, {constant(x.dtype.type(99))});
        {r} = Cast<to={code()}>({r}_b)
    Arg{one('Max', 'Min')}<axis={axis(x)}, keepdims={bit()}, select_last_index={bit()}>({x})
    {r}_c = Cast<to=6>({mask(*x.shape)}); {r}_n = Neg({r}_c); {r} = BitCast<to=12>({r}_n)
    Hardmax<axis={axis(x)}>({x})
    x.dtype == 'float32' => {one('ThresholdedRelu', 'Shrink')}({x})
    OneHot<axis={axis(x)}>({indices(5, *x.shape, negative=True)}, {integer(5)}, {ints(2, 7)})
    {r}_v, {r} = MaxPool<kernel_shape={each(x, 2, 3)}, {window(x)}>({x})
    k = each(x, 2) => {r}_v, {r}_i = MaxPool<kernel_shape={k}, strides={k}>({x});
        {r} = MaxUnpool<kernel_shape={k}, strides={k}>({r}_v, {r}_i)
    x.dtype == 'float32' => s = constant(np.float32(0.125)) => z = constant(np.uint8(100)) =>
        {r}_q = QuantizeLinear({x}, {s}, {z}); {r} = DequantizeLinear({r}_q, {s}, {z})
    x.ndim => x = octets(x) => MatMulInteger({x},
        {ranged((x.shape[-1], extent()), 'uint8', 0, 60)}, {new(x)})
    x = octets(x) => k = each(x, 1, 3) => ConvInteger({x},
        {ranged((5, x.shape[1], *k), 'uint8', 0, 60)}, {new(x)})
    x.ndim => x = octets(x) => s = constant(np.float32(0.125)) => z = constant(np.uint8(3)) =>
        QLinearMatMul({x}, {s}, {z}, {ranged((x.shape[-1], 7), 'uint8', 0, 8)}, {s}, {z}, {s}, {z})
    x = octets(x) => s = constant(np.float32(0.125)) => z = constant(np.uint8(3)) =>
        k = each(x, 1, 3) => QLinearConv({x}, {s}, {z},
        {ranged((4, x.shape[1], *k), 'uint8', 0, 8)}, {s}, {z}, {s}, {z})
"""

_FORMULA = """
    {one('Exp', 'Erf', 'Sin', 'Cos', 'Atan', 'Sinh', 'Cosh', 'Asinh')}({x})
    {r}_t = Softsign({x}); {r} = {one('Acos', 'Asin', 'Atanh', 'Tan')}({r}_t)
    {r}_a = Abs({x}); {r}_p = Add({r}_a, {positive(x)});
        {r} = {one('Log', 'Sqrt', 'Reciprocal', 'Acosh', 'ReduceLogSum')}({r}_p)
    {one('Elu', 'Celu', 'Selu', 'LeakyRelu', 'HardSigmoid', 'Swish')}<alpha=0.7>({x})
    {one('Mish', 'Softplus', 'Gelu<approximate="tanh">')}({x})
    PRelu({x}, {new(x, *x.shape[-1:])})
    Div({x}, {positive(x, *x.shape[-1:])})
    Pow({positive(x, *x.shape[-1:])}, {x})
    {one('Sum', 'Mean')}({x}, {like(x)}, {like(x)})
    Cast<to={one(1, 11)}>({x})
    Reduce{one('Sum', 'Mean')}<keepdims={bit()}>({x}, {ints(*some_axes(x))})
    Reduce{one('L1', 'L2', 'LogSumExp', 'SumSquare')}<keepdims={bit()}>({x}, {ints(*some_axes(x))})
    a = axis(x) => x.shape[a] < 7 => ReduceProd({x}, {ints(a)})
    a = axis(x) => x.shape[a] < 7 => CumProd({x}, {integer(a)})
    CumSum<exclusive={bit()}, reverse={bit()}>({x}, {integer(axis(x))})
    x.ndim == 2 => n = extent() => t = bit() => Gemm<transA={t}, transB=1, alpha=0.5, beta=2.0>({x},
        {new(x, n, x.shape[1 - t])}, {new(x, n)})
    x.ndim == 3 => Einsum<equation="abc,db->{one('adc', 'cd', 'dba')}">({x},
        {new(x, 5, x.shape[1])})
    {one('GlobalAveragePool', 'GlobalLpPool')}({x})
    LpPool<kernel_shape={each(x, 2, 3)}, p={one(1, 2)}, {window(x)}>({x})
    LpNormalization<axis={axis(x)}, p={one(1, 2)}>({x})
    LRN<size={one(1, 3, 5)}, alpha=0.3>({x})
    x.ndim > 2 => c = x.shape[1] =>
        {one('InstanceNormalization', 'GroupNormalization<num_groups=2>')}(
        {x}, {new(x, c)}, {new(x, c)})
    a = axis(x) => RMSNormalization<axis={a}>({x}, {new(x, *x.shape[a:])})
    x.ndim == 4 => MeanVarianceNormalization({x})
    Resize<mode="{one('linear', 'cubic')}", coordinate_transformation_mode="{one('half_pixel',
        'align_corners', 'asymmetric')}">({x}, , , {ints(*x.shape[:2], *each(x, 2, 5, 12, 31))})
    x.ndim == 4 => GridSample<align_corners={bit()}, mode="{one('linear', 'cubic')}",
        padding_mode="{one('zeros', 'border', 'reflection')}">({x},
        {ranged((x.shape[0], 5, 7, 2), x.dtype, -1.2, 1.2)})
    x.ndim == 4 and min(x.shape[2:]) > 1 => DeformConv({x}, {new(x, 3, x.shape[1], 2, 2)},
        {new(x, x.shape[0], 8, x.shape[2] - 1, x.shape[3] - 1)})
    x.ndim == 3 and x.shape[1] % 4 == 0 => Col2Im({x}, {ints(2, x.shape[2] + 1)}, {ints(2, 2)})
    x.ndim => ScatterElements<reduction="{one('add', 'mul', 'max', 'min')}">({x},
        {indices(x.shape[0], 4, *x.shape[1:])}, {new(x, 4, *x.shape[1:])})
    x.ndim => n = extent() => ScatterND<reduction="{one('add', 'max')}">({x},
        {indices(x.shape[0], n, 1)}, {new(x, n, *x.shape[1:])})
    x.ndim == 4 => k = new(x, *x.shape[:2], one(x.shape[2], extent()), x.shape[3]) =>
        Attention<is_causal={bit()}>({x}, {k}, {like(k)})
    x.ndim == 4 and x.shape[3] % 2 == 0 => c = new(x, x.shape[0], x.shape[2], x.shape[3] // 2) =>
        RotaryEmbedding<interleaved={bit()}>({x}, {c}, {like(c)})
    x = leaf((one(1, 4), 3, extent() % 40 + 1), x.dtype, False) =>
        name, gates = one(('RNN', 1), ('GRU', 3), ('LSTM', 4)) =>
        {name}<hidden_size=5, direction="{one('forward', 'reverse')}">({x},
        {new(x, 1, 5 * gates, x.shape[2])}, {new(x, 1, 5 * gates, 5)})
    {r} = Loop<body=b (int64 {r}_i, bool {r}_c, {r}_x) => ({r}_d, {r}_y) {{ {r}_d = Identity({r}_c);
        {r}_t = Tanh({r}_x); {r}_y = Add({r}_t, {like(x)}) }}>({integer(3)}, , {x})
    x.ndim and x.shape[0] < 9 => {r}_z, {r} = Scan<num_scan_inputs=1,
        body=b ({r}_s, {r}_x) => ({r}_t, {r}_y) {{ {r}_t = Add({r}_s, {r}_x);
        {r}_y = Neg({r}_t) }}>(
        {new(x, *x.shape[1:])}, {x})
"""

# Shapes that data decides, and draws that can only come out one way. ONNX Runtime negates a
# Bernoulli, so two are compared.
_DECIDED = """
    x.ndim => NonZero({x})
    x.ndim => {r}_i = NonZero({mask(*x.shape[:one(1, 2)])}); {r}_t = Transpose({r}_i);
        {r} = GatherND({x}, {r}_t)
    x.ndim => {r}_i = NonZero({mask(*x.shape)}); {r}_t = Transpose({r}_i);
        {r}_g = GatherND({like(x)}, {r}_t); {r} = ScatterND({x}, {r}_t, {r}_g)
    a = axis(x) => {r}_s = Shape({x}); {r}_n = Gather({r}_s, {ints(a)});
        {r}_m = Slice({mask(4 * x.shape[a])}, {ints(0)}, {r}_n);
        {r} = Compress<axis={a}>({x}, {r}_m)
    a = axis(x) => {r}_i = Range({datum(0, 2, ())}, {datum(0, x.shape[a] + 1, ())},
        {datum(1, 4, ())}); {r} = Gather<axis={a}>({x}, {r}_i)
    a = axis(x) => Slice({x}, {datum(-4, 3)}, {datum(-3, 40)}, {ints(a)},
        {one(ints(1), ints(2), datum(1, 3), datum(-2, 0))})
    {r}_s = Concat<axis=0>({datum(1, 3)}, {datum(-1, 0)}); {r} = Reshape({x}, {r}_s)
    Expand({x}, {datum(1, 4, (x.ndim + 1,))})
    x.ndim => Tile({x}, {datum(1, 3, (x.ndim,))})
    a = axis(x) => x.shape[a] > 3 => Pad<mode="{one('constant', 'reflect', 'edge')}">({x},
        {datum(0, 3, (2,))}, , {ints(a)})
    {r}_z = ConstantOfShape({datum(0, 4, (2,))}); {r}_c = CastLike({r}_z, {x});
        {r}_f = Reshape({r}_c, {ints(-1)}); {r}_x = Reshape({x}, {ints(-1)});
        {r} = Concat<axis=0>({r}_f, {r}_x)
    a = axis(x) => k = one(ints(one(2, 5, 17, 40)), datum(0, x.shape[a] + 1)) =>
        {one(r + ', ' + r + '_i', r + '_v, ' + r)} = TopK<axis={a}, largest={bit()}>({x}, {k})
    x.ndim => {', '.join([r + '_a', r + '_b', r + '_c', r][one(0, 1, 2, 3):])} =
        Unique<{one('', f'axis={axis(x)},')} sorted={bit()}>({x})
    x.ndim == 3 => x.dtype == 'float32' => NonMaxSuppression<center_point_box={bit()}>(
        {ranged((x.shape[0], x.shape[2], 4), x.dtype, 0, 4)}, {x}, {datum(0, 9)},
        {constant(np.float32([one(0.1, 0.5)]))})
    {r}_n = RandomNormalLike<mean=2.0, scale=1e-30>({x}); {r} = Mul({x}, {r}_n)
    {r}_u = RandomUniformLike<low=1.0, high=1.9>({x}); {r} = Floor({r}_u)
    x.dtype == 'float32' => {r}_u = Random{one('Uniform<', 'Normal<mean=0.5, scale=0.01,')}
        shape=[1]>(); {r}_f = Floor({r}_u); {r} = Add({x}, {r}_f)
    {r}_p = Cast<to=1>({mask(*x.shape)}); {r}_b = Bernoulli({r}_p);
        {r}_q = Cast<to=1>({mask(*x.shape)}); {r}_c = Bernoulli({r}_q); {r}_m = Equal({r}_b, {r}_c);
        {r} = Where({r}_m, {x}, {like(x)})
    x.ndim == 2 and x.dtype == 'float32' => {r}_h = Hardmax({x});
        {r}_l = Mul({r}_h, {constant(np.float32(99))}); {r} = Multinomial<sample_size=3>({r}_l)
"""

_TRANSFORMS = """
    x.ndim > 1 => {r}_u = Unsqueeze({x}, {ints(-1)}); {r} = DFT<onesided={bit()}>({r}_u,
        {one('', integer(8), datum(1, 20, ()))}, {integer(axis(x) % x.ndim)})
    x.ndim > 1 => {r}_u = Unsqueeze({x}, {ints(-1)}); {r}_v = Unsqueeze({like(x)}, {ints(-1)});
        {r}_c = Concat<axis=-1>({r}_u, {r}_v); {r} = DFT<inverse={bit()}>({r}_c)
    x.ndim == 2 and x.shape[1] > 7 => {r}_u = Unsqueeze({x}, {ints(-1)});
        {r} = STFT<onesided={bit()}>({r}_u, {one(integer(3), datum(1, 5, ()))},
        {new(x, one(4, 5, 8))})
    x.ndim > 1 and x.shape[-1] < 9 => {r}_p = MatMul({new(x, x.shape[-1], x.shape[-2])}, {x});
        {r} = Det({r}_p)
    x.ndim and x.shape[-1] > 4 and x.dtype == 'float32' => {r}_w = MelWeightMatrix(
        {datum(1, 5, ())}, {integer(2 * x.shape[-1] - 2)}, {integer(8000)},
        {constant(np.float32(20))}, {constant(np.float32(3900))}); {r} = MatMul({x}, {r}_w)
"""

DRAWS = {
    **rows(4, formula=_LAYERS),
    **rows(1, moves=_VIEWS),
    **rows(8, moves=_MOVES, selects=_SELECTS, jumps=_JUMPS, formula=_FORMULA),
    **rows(2, jumps=_DECIDED, formula=_TRANSFORMS),
}
