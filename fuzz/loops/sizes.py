"""More of `grammar.py`, for programs whose sizes the data decides. They start from <sizing>.

A <some> is a vector of any length, and a <packed> the name of one. <places> lie from 0 to n - 1.
Among the masks are those that select nothing, everything, or about one element.
"""

EXPRESSIONS = {
    "mask": """x > 0 | 3* <array> <compare> <number> | 2* <array> > 3 | x > 4 | y < 5 | idx < k
        | 2* idx == <small> | x == y | (x > 0) & (idx % 2 == 0) | <vector> > <element>
        | np.isin(x, <some>) | 3* idx == <counter> | 2* idx <compare> <counter>""",
    "counts": "idx % 3 | idx // (n - 1) | (x > 2) * 2 | wild* idx % 3 - (x > 3)",
    "count": "(<mask>).sum() | 2* len(<some>) | idx[<small>] | np.count_nonzero(<some>)",
    "places": """np.flatnonzero(<mask>) | np.nonzero(<mask>)[0] | 2* idx[<mask>] | np.unique(idx)
        | np.where(<matrix> > 3)[<small> % 2] | np.repeat(idx, <counts>) | np.argwhere(<mask>)[:, 0]
        | np.arange(<count> % n) | np.searchsorted(starts[1:-1], <some>)""",
    "cut": "1: | :-1 | ::2 | ::-1 | :3 | -2: | 1:-1 | k: | :idx[0] | 3::-1 | :<count> | <counter>:",
    "some": """x[<mask>] | 5* <array>[<mask>] | 22* <packed> | 2* <matrix>[<matrix> > <number>]
        | 3* <array>[<places>] | np.repeat(<array>, <counts>) | np.unique(<some>) | np.sort(<some>)
        | np.bincount(<places>) | (np.bincount(idx[<mask:1>], x[<mask:1>]) * 1.0) | <places>
        | np.compress(<mask>, <array>) | np.delete(<array>, <places>) | np.trim_zeros(<array>)
        | np.full(<count>, <element>) | 3* <rows>[:, <small>] | <rows>.sum(1) | <rows>.ravel()
        | 3* <some>[<cut>] | 12* <derived>""",
    "derived": """abs(<some>) | (<some> * <number>) | 2* (x[<mask:1>] <sign> y[<mask:1>])
        | 2* (<packed:1> <sign> <packed:1>[::-1]) | 2* <packed:1>[<packed:1> > <number>]
        | (<packed:1>[1:] * <packed:1>[:-1]) | (<packed:1> + np.arange(len(<packed:1>)))
        | (<packed> <sign> <packed>) | (<some> - <summary>) | (<some> + <some>[:1])
        | <some>.cumsum() | np.diff(<some>)
        | np.concatenate([<some>, <some>]) | np.append(<some>, <element>)
        | np.roll(<some>, <index>) | np.tile(<some>, 2) | np.repeat(<some>, 2) | np.pad(<some>, 2)
        | np.pad(<some>, 3, "edge") | np.maximum.accumulate(<some>) | np.convolve(<some>, w)
        | np.where(<packed:1> > 0, <packed:1>, <number>) | (<rows> @ <array>)
        | np.outer(<some>, <some>).sum(<small> % 2) | <packed:1>[<packed:1>.argsort(stable=True)]
        | np.histogram(<some>, 4)[0] | np.histogram(x, np.unique(np.append(<some>, [-9, 9])))[0]
        | np.digitize(<some>, [-1, 2]) | np.isin(<some>, <some>).astype(int)
        | np.searchsorted(np.sort(<some>), <some>) | np.insert(<some>, 0, 7)
        | np.repeat(<packed:1>, <packed:1> > 0) | np.stack([<packed:1>, -<packed:1>], 1).ravel()
        | np.unique(<some>, return_counts=True)[1] | (<some> if <test> else <some>)""",
    "rows": """a[<mask>] | <matrix>[<places>] | <matrix>[:, <mask>].T | np.repeat(a, <counts>, 0)
        | np.vstack([<matrix>[<mask>], y]) | (<some>[:, None] * x) | <matrix>[<mask>][<cut>]""",
    "summary": """<some>.sum() | 2* <some>.sum() | 2* len(<some>) | <some>.max(initial=0)
        | <some>.min() | <some>.argmax() | <some>[0] | <some>[-1] | <packed:1> @ <packed:1>
        | (<packed:1>[len(<packed:1>) // 2] if len(<packed:1>) else x[0]) | <rows>.size
        | (<some> > 0).all() * 1 | sum(<some>) | <rows>.trace()""",
}

BLOCKS = {
    "sizing": """
$v = <some>  # packed $v
<use>

$v = <some>  # packed $v
$w = <some>  # packed $w
<use>
<use>
""",
    "use": """
$r = <some>

4* $r = <derived>

3* $r = <summary>

$r = <rows>

$r = <rows>.T @ <rows>

$r = <packed:1>
$r[<cut>] <fold> <summary>

$r = <packed:1>
$r[$r > 0] = <number>

<target>[<mask:1>] = <array>[<mask:1>][::-1]

<target>[<mask>] = <some>

<target>[<places>] <fold> 1

<table>[<mask:1>] = <matrix>[<mask:1>] * <array>[<mask:1>][:, None]

np.add.at(<target>, idx[<mask:1>], <array>[<mask:1>].cumsum(dtype=x.dtype))

2* $r = <packed:1>
if len($r) <compare> <small>:
    $r = <some>

3* for $i in <forwards>:  # counter $i
    $v = <some>  # packed $v
    <target>[$i] = <summary>

2* for $u in <some>:
    s = (s * 3 + $u) % 11

$r = <some>
for $i in range(len($r) - 1):
    $r[$i + 1] = ($r[$i + 1] + $r[$i]) % 7

2* $r = <some>
while len($r) > <small>:
    $r = $r[$r > $r[0]] if <test> else $r[1:]

$r = <some>
for $i in <forwards>:  # counter $i
    if <test>:
        $r = np.append($r, $r[:1] + 1)

$r = None
for $i in <forwards>:  # counter $i
    $v = <some>
    if $r is None or len($v) > len($r):
        $r = $v
$r = x if $r is None else $r

$r = np.array([$u * 2 for $u in <some>], x.dtype)

$r = np.concatenate([<array>[idx == $i] for $i in range(<small> + 1)])

$r = np.array([<array>[idx % n == $i].sum() for $i in range(n)])
""",
}
