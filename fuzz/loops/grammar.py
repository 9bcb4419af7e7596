"""What a program is made of. Blank lines or `|` part alternatives, and the first is the plainest.

    <value>        one of that rule's alternatives; alone on a line, any number of lines
    <value:1>      the same text each time in this alternative
    $i             a new name, the same throughout this alternative
    # counter $i   puts the name in the scope of the block that this line opens, or else of the
                   lines after it. <counter> is then one of those, and fails where there is none.
    3* ...         three times as likely
    wild* ...      only in the programs that may index out of range

A counter, `p` and `idx[...]` lie from 0 to n - 1. Values have one dtype, or are Python's numbers.
"""

# The function's arguments, and the variables that it sets first, if it uses them
ARGUMENTS = ["x", "y", "w", "a", "b", "idx", "starts", "k", "alpha"]
PRELUDE = {
    "s": "s = <start>",
    "t": "t = <start>",
    "c": "c = 0",
    "p": "p = <small>",
    "found": "found = False",
    "out": "out = <new_vector>",
    "grid": "grid = <new_matrix>",
    "bins": "bins = np.zeros(n, int)",
    "rng": "rng = np.random.default_rng(<small>)",
}
RETURNED = {"rng": "rng.integers(99)"}  # in a variable's place

EXPRESSIONS = {
    "small": "1 | 0 | 2 | 3",
    "number": "1 | 2 | 3 | -1 | 0 | <fraction>",
    "compare": "< | > | <= | >= | == | != | > | <",
    "sign": "+ | + | -",
    "start": "0 | <zero> | <zero> | 1 | x[0] | <fraction>",
    "new_vector": "np.zeros(n, x.dtype) | np.zeros_like(x) | x.copy() | np.ones(n, x.dtype)",
    "new_matrix": "np.zeros((n, n), x.dtype) | np.zeros_like(a) | a.copy()",
    "scalar": "s | s | t",
    "array": "x | x | y | out",
    "target": "out | out | x | y",
    "matrix": "a | a | b | grid",
    "table": "grid | grid | a",
    "index": """<small> | 14* <counter> | 2* <counter> - 1 | n - 1 - <counter> | -<counter>
        | <counter> // 2 | (<counter> + 3) % n | 2* idx[<counter>] | p | -1 | k | 3* <position>
        | min(<counter> + 1, n - 1) | abs(<counter> - <counter>) | <counter> - <counter>
        | wild* <counter> + 1 | wild* idx[<counter>] + 1 | wild* 2 * <counter> | wild* c
        | 0.5* np.argmax(<vector>[<counter>:]) | 0.5* int(abs(<element>)) % n | 0.5* (<integer>) % n
        | wild* <counter> + k | wild* -2 - <counter> | 0.3* rng.integers(n)""",
    "span": """1:-1 | 3* :<counter> | 3* <counter>: | 2* <counter> + 1: | 2* :<counter> + 1
        | 2* <counter:1>:<counter:1> + 3 | <counter:1> - 2:<counter:1> + 1 | -<counter>:
        | max(0, <counter:1> - 2):<counter:1> + 1 | <counter>::2 | <counter>::-1
        | <counter>:<counter> | 2* starts[<counter:1>]:starts[<counter:1> + 1] | :idx[<counter>]
        | idx[<counter>] - 4: | idx[<counter>]:<counter> + 5 | :k | p: | <counter>:-<small> - 1""",
    "vector": """<array> | 3* <array> | <matrix>[<index>] | <matrix>[:, <index>] | 4* <row>
        | <array>[::-1]""",
    "place": "<target> | 2* <target> | <table>[<index>] | <table>[:, <index>] | 2* <row>",
    "element": """x[<index>] | 4* <array>[<index>] | 3* <matrix>[<index>, <index>] | 6* <item>
        | <matrix>[<index>][<index>] | 3* <row>[<index>]""",
    "total": """<vector>[<span>].sum(dtype=x.dtype) | 2* <vector>[<span:1>] @ <vector>[<span:1>]
        | np.dot(<vector>, <vector>) | <vector>.max() | <vector>[:<counter> + 1].min()
        | wild* <vector>[<span>].max() | np.dot(y[<span:1>], x[idx[<span:1>]])""",
    "value": """<element> | 5* <element> | 2* <element> <sign> <value> | 2* <element> * <element>
        | <number> * <element> | <scalar> <sign> <element> | 2* <total> | <counter> * <element>
        | <element> <sign> <counter> | abs(<value>) | (<value>) % 5 | <element> // 2
        | min(<element>, <value>) | max(<value>, <number>) | max(<element>, <element>, <scalar>)
        | (<value> if <condition> else <value>) | (<element> if <condition> else <number>)
        | alpha * <element> | 5* <helper>(<vector>, <index>, <element>) | (<element> or <element>)
        | <element> ** 2 | <vector>[<index>] * (<condition>) | 3* <odd_value>""",
    "odd_value": """<element> | <element> * len(<vector>[<span>]) | <element> + int(<element>)
        | <element> * (<integer>) | <element> - math.floor(<element>) | np.sign(<element>)
        | <vector:1>[<vector:1> > <element>].sum(dtype=x.dtype) | sum(<vector>[<span>], <element>)
        | <vector>[:<counter> + 1].cumsum(dtype=x.dtype)[-1] | max(<vector>[<counter>:])
        | np.arange(<counter:1>, dtype=x.dtype) @ <vector>[:<counter:1>] | np.clip(<element>, -1, 2)
        | (<matrix>[<span:1>, <span:2>] @ <vector>[<span:2>]).sum(dtype=x.dtype)
        | np.concatenate([<array>[<counter:1>:], <array>[:<counter:1>]])[<index>]
        | <matrix>.flat[<index> + n] | (<element>, <element>)[<index> % 2]
        | (<test> and x[0] or y[0])
        | np.diff(<vector>[<span>]).sum(dtype=x.dtype)
        | <matrix>[<span:1>, <span:1>].trace(dtype=x.dtype) | 4* <library_value>""",
    "library_value": """np.sort(<vector>)[<index>] | np.sort(<vector>[<counter>:])[0]
        | np.unique(<vector>[<span>]).sum(dtype=x.dtype) | np.partition(<vector>, <index>).max()
        | <vector>[np.argsort(<vector>, kind="stable")[<index>]] | rng.choice(<vector>)
        | np.quantile(<vector>[:<counter> + 1], 0.5, method="lower")
        | <element> + int(rng.random() * 4) | <element> * int(np.gcd(<integer>, 6))""",
    "integer": """c | <index> | (<counter> - 5) // 2 | (<counter> - 5) % 3 | <counter> & 5 | c >> 1
        | divmod(c - 7, 4)[0] | max(<counter> - 4, c % 3) | (<counter> > 2) + 1 | (-1) ** <counter>
        | <counter> * <counter> % 4 | 1 << <counter> % 3""",
    "whole": """<vector> <sign> <vector> | <vector> * <element> | (<vector> + <vector>) % 7
        | np.maximum(<vector>, <element>) | np.roll(<array>, 1) - <vector> | <matrix> @ <array> % 5
        | np.where(<array> > <element>, <vector>, <number>) | <array>[idx] + <number>
        | 0.5* np.sort(<vector>) | 0.5* rng.permutation(<vector>)""",
    "test": """<element> > 0 | 5* <element> <compare> <element> | 3* <element> <compare> <number>
        | 2* <scalar> <compare> <element> | <counter> % 2 | <counter> % 3 == 0
        | 2* <counter> <compare> <index> | <counter> <compare> k | c <compare> 3 | found
        | 0.3* rng.random() < 0.5
        | (<vector>[<span>] > 2).any() | <number> < <element> <= 3 | idx[<index>] % 2
        | <counter:1> + 1 < n and <array>[<counter:1> + 1] > <element>
        | <counter:1> + idx[<counter:1>] >= n or x[<counter:1> + idx[<counter:1>]] > 0""",
    "condition": """<test> | 5* <test> | <test> and <test> | <test> or <test> | not <test>
        | (<test> or <test>) and not <test>""",
    "rarely": "<element> == 4 | <element> > 3 | <test> and <test> | <counter> == k | <scalar> > 9",
    "range": """range(n) | 5* range(n) | 2* range(1, n) | range(n - 1) | range(0, n, 2)
        | reversed(range(n)) | range(n - 1, -1, -1) | range(n - 2, 0, -1) | range(n - 1, 0, -2)
        | 3* range(<counter>) | 3* range(<counter> + 1, n) | 2* range(<counter> + 1)
        | range(<counter>, -1, -1) | range(<counter>, n, 3) | reversed(range(<counter>, n))
        | range(<counter:1>, min(<counter:1> + 4, n)) | range(idx[<index>]) | range(k) | range(k, n)
        | 2* range(starts[<counter:1>], starts[<counter:1> + 1]) | range(idx[<index>], n, 2)
        | range(idx[<index>], idx[<index>], -1) | range(3) | wild* range(n + 1)""",
    "forwards": "range(n) | range(n) | range(1, n) | reversed(range(n)) | range(k, n)",
    "inner": "range(n) | range(n) | range(<counter>) | range(<counter>, n) | range(<counter> + 1)",
    "steps": "range(9) | range(12) | range(n) | range(k) | range(k + 9)",
    "near": "<counter> | 2* <counter> | <counter> - 1 | 0 | idx[<counter>] | n - 1 - <counter>",
    "factor": "1 | 1 | alpha | -2 | x[<counter>]",
    "fold": "+= | += | += | -=",
}

BLOCKS = {
    "top": "<loop>\n\n4* <loop>\n\n5* <idiom>\n\n<branch>",
    "body": "<statement>\n\n<statement>\n\n<statement>\n<statement>",
    "statement": "<simple>\n\n5* <simple>\n\n2* <branch>\n\n1.5* <jump>\n\n2* <loop>",
    "simple": """
<scalar> += <value>

2* <scalar> <fold> <value>

<scalar> = <value>

<scalar:1> = max(<scalar:1>, <value>)

<scalar:1> = (<scalar:1> * 3 + <element>) % 11

s, t = t, (s + <element>) % 9

3* <place>[<index>] = <value>

3* <place>[<index>] <fold> <value>

2* <table>[<index>, <index>] = <value>

<table>[<index>, <index>] <fold> <value>

<place>[<span:1>] <fold> <vector>[<span:1>] * <element>

<place>[<span:1>] = <vector>[<span:1>]

<place>[<span>] = <value>

<table>[<index>] = <whole>

<table>[<span:1>, <span:2>] -= np.outer(<array>[<span:1>], <array>[<span:2>]) % 3

<target> += <whole>

out = <whole>

<target:1>[<target:1> > <element>] = <number>

<place:1>[<index:1>], <place:1>[<index:2>] = <place:1>[<index:2>], <place:1>[<index:1>]

0.5* <table:1>[[<index:1>, <index:2>]] = <table:1>[[<index:2>, <index:1>]]

0.5* <table:1>[<index>] = <table:1>[:, <index>]

0.5* <table:1>[<counter:1>, <span:1>] = <table:1>[<span:1>, <counter:1>]

x, y = y, x

0.5* x, out = out, <whole>

c += 1

0.5* c += <counter> % 3

p = <counter>

p = idx[p]

bins[idx[<index>]] += 1

5* <odd_statement>

found = <test> or found

$u = <value>  # item $u
<statement>

$v = <place>  # row $v
$v[<index>] <fold> <value>
<simple>

0.5* $v = <target>[1:]
$v[<counter> - 1] += <element>

0.5* $v = <vector>.copy()  # row $v
<statement>

0.5* $j = <counter> + idx[<index>] - 3
if 0 <= $j < n:  # position $j
    <body>
""",
    "odd_statement": """
c = (c * 3 + <integer>) % 11

bins[<index>] = <value>

<place>[<index>] = <integer>

<place:1>[<span:1>] = <place:1>[<span:1>][::-1]

<place:1>[1 : <counter:1> + 1] = <place:1>[: <counter:1>]

<place:1>[<span>] <fold> <place:1>[<index>]

<table:1>[<span:1>, <span:2>] = <table:1>[<span:2>, <span:1>].T

<table>[<span>, <index>] = <value>

np.add(<vector>, <element>, out=<target>)

np.add.at(<target>, idx[<span>], <element>)

<target>[idx[<span:1>]] = <vector>[<span:1>]

<target>.fill(<element>)

<place>[<span>].sort()

rng.shuffle(<place>)

$v = out
out = out + <element>
<scalar> += $v[<index>]

$v = <vector> if <test> else <vector>  # row $v
<scalar> += <element>

$v = np.zeros(<counter> + 1, x.dtype)
$v[-1] = <element>
<scalar> += $v.sum(dtype=x.dtype)

s = t = <value>

if ($u := <value>) > 0:  # item $u
    <simple>

0.5* if <rarely> and <test>:
    raise ValueError("no")

0.5* <place:1>[<index:1>], p = <element>, idx[<index>]
""",
    "branch": """
if <condition>:
    <body>

if <condition>:
    <body>
else:
    <body>

0.5* if <condition>:
    <simple>
elif <condition>:
    <simple>
else:
    <simple>
""",
    "jump": """
if <rarely>:
    <leave>

if <rarely>:
    <simple>
    <leave>

if <condition>:
    <skip>
<simple>

0.4* if <rarely>:
    return RESULTS
""",
    "loop": """
for $i in <range>:  # counter $i, leave break, skip continue
    <body>

8* for $i in <range>:  # counter $i, leave break, skip continue
    <body>

for $u in <vector>:  # item $u, leave break, skip continue
    <body>

for $v in <matrix>:  # row $v, leave break, skip continue
    <body>

for $i, $u in enumerate(<vector>):  # counter $i, item $u, leave break, skip continue
    <body>

0.5* for $i, $v in enumerate(<matrix>[1:], 1):  # counter $i, row $v, leave break, skip continue
    <body>

for $u, $j in zip(<vector>[<small>:], idx):  # item $u, position $j, leave break, skip continue
    <body>

0.5* for $i, ($u, $v) in enumerate(zip(<array>, <matrix>.T)):  # counter $i, item $u, row $v
    <body>

0.5* for $u in <vector>[<span>]:  # item $u, leave break, skip continue
    <body>

for $i in <range>:  # counter $i, leave break, skip continue
    <simple>
    if <rarely>:
        break
else:
    <simple>

$i = <small>
while $i < n and not (<rarely>):  # counter $i, leave break
    <body>
    $i += 1
c += $i

$i = n
while $i > 0:  # counter $i, leave break, skip continue
    $i -= 1
    <body>

0.5* $i = idx[<index>]
while $i:  # counter $i, leave break
    <body>
    $i //= 2

0.5* $i = 0
while True:  # counter $i, leave break
    <body>
    $i += 1 + idx[$i] % 2
    if $i >= n:
        break
""",
    "idiom": "\n\n".join(
        [
            "3* <liftable>",
            "<collecting>",
            "<algorithm>",
            "0.7* <helped>",
            "<stateful>",
            "<optional>",
        ]
    ),
    # With <near>, or where what is written is also read, a trip may depend on an earlier one.
    "liftable": """
for $i in <forwards>:  # counter $i
    <target>[$i] = <array>[<near>] * <number> <sign> <array>[<near>]

for $i in <forwards>:  # counter $i
    s <fold> <array>[$i] * <array>[<near>]

for $i in <forwards>:  # counter $i
    for $j in <inner>:  # counter $j
        <target>[<counter>] <fold> <matrix>[$i, $j] * <array>[<counter>]

for $i in range(n):  # counter $i
    for $j in <inner>:  # counter $j
        for $k in <inner>:
            <table>[$i, $j] += <matrix>[$i, $k] * b[$k, $j]

3* for $i in <forwards>:  # counter $i
    for $j in <inner>:  # counter $j
        for $k in <inner>:  # counter $k
            grid[$i, $j] <fold> <factor> * a[$i, $k] * <matrix>[$k, <counter>]

2* for $i in <forwards>:  # counter $i
    for $j in <inner>:  # counter $j
        grid[$i, $j] = <factor> * (a[$i, <span:1>] @ b[<span:1>, $j])

2* for $i in <forwards>:  # counter $i
    for $j in <inner>:  # counter $j
        if <test>:
            out[<counter>] <fold> a[$i, $j] * x[<counter>] <sign> b[$j, $i] * y[<counter>]

for $i in <forwards>:  # counter $i
    grid <fold> np.outer(a[:, <near>], b[<near>])

for $i in <forwards>:  # counter $i
    s *= np.sign(<array>[$i]) + 2 * (<test>)

for $i in range(n):  # counter $i
    for $j in <inner>:
        $u = <zero>
        for $k in <inner>:
            $u += a[$i, $k] * <matrix>[$k, $j]
        <table>[$i, $j] = $u % 8

for $i in <forwards>:  # counter $i
    for $j in <inner>:
        <table:1>[$i, $j] = <table:1>[$j, $i] = <matrix>[$i] @ b[$j] % 9

for $i in <forwards>:  # counter $i
    for $j in <inner>:  # counter $j
        <table>[$i, $j] = <matrix>[<near>, <near>] <sign> <array>[<near>]

for $i in range(1, n - 1):
    for $j in range(1, n - 1):
        <table>[$i, $j] = (<matrix:1>[$i - 1, $j] + <matrix:1>[$i, $j + 1] - a[$i + 1, $j]) % 8

for $i in range(n - 2):
    <target>[$i + <small> // 2] = <array>[$i : $i + 3] @ w % 8

for $i in range(n - 2):
    for $j in range(n - 2):
        <table>[$i, $j] = (<matrix>[$i : $i + 3, $j : $j + 3] * w).sum() % 8

for $i in range(n - 2):
    for $j in range(3):
        <target>[$i] += w[$j] * <array>[$i + $j]

for $i in <forwards>:  # counter $i
    <target>[idx[$i]] <fold> <array>[<near>]

for $i in <forwards>:  # counter $i
    <target>[idx[$i]] = <array>[<near>]

for $i in <forwards>:  # counter $i
    if <test>:
        bins[idx[$i]] += 1

for $i in range(1, n):
    <target:1>[$i] = <target:1>[$i - 1] <sign> <array>[$i]

for $i in <forwards>:  # counter $i
    s += <array>[$i]
    <target>[<near>] = s

for $i in <forwards>:  # counter $i
    out[$i] = s
    s = max(s, <array>[$i])

for $i in <forwards>:  # counter $i
    if <array:1>[$i] <compare> s:
        s, p = <array:1>[$i], $i

for $i in <forwards>:  # counter $i
    if <test>:
        <target>[$i] = <value>
    else:
        s += <element>

for $i in <forwards>:  # counter $i
    <target>[$i] = <total> % 16

for $i in <forwards>:  # counter $i
    <table>[<near>] <fold> <matrix>[<near>] * <number>

for _ in <steps>:
    <target:1>[1:-1] = (<array:1>[2:] + <array:1>[:-2] - <target:1>[1:-1]) % 8

for _ in <steps>:
    b[1:-1, 1:-1] = (a[2:, 1:-1] + a[:-2, 1:-1] - a[1:-1, 2:] + <matrix>[1:-1, :-2]) % 8
    a, b = b, a

for _ in <steps>:
    $v = np.zeros_like(a)
    $v[1:-1, 1:-1] = (a[2:, 1:-1] + a[1:-1, :-2] - b[1:-1, 1:-1]) % 8
    b, a = a, $v
    s += a[2, 3]

for _ in <steps>:
    x[1:] -= (y[1:] - y[:-1]) % 3
    y[:-1] += (x[1:] - x[:-1]) % 3
""",
    "collecting": """
$l = []
for $i in <forwards>:  # counter $i
    <simple>
    $l.append(<element> + <value>)
$r = np.array($l)

$l = [<array>.copy()]
for $i in <forwards>:  # counter $i
    out = <whole>
    $l.append(out)
$r = np.stack($l)

$r = np.array([<element> + <value> for $i in range(n)])  # counter $i

$r = np.array([[<element> for $j in range(n)] for $i in range(n)])  # counter $i, counter $j

$r = np.array([$u * <element> for $u in <array>])

s += sum(<value> for $i in range(n) if <test>)  # counter $i

0.5* t = max(<element> for $i in range(n))  # counter $i

0.5* found = any(<rarely> for $i in range(n))  # counter $i

0.3* $l = [<array>[0]]
for $i in range(1, n):  # counter $i
    $l.append(($l[-1] + <element>) % 7)
$r = np.array($l)

0.3* $l = []
for $i in <forwards>:  # counter $i
    if <test>:
        $l.append(<element>)
s, c = sum($l), len($l)
""",
    "algorithm": """
for $i in range(1, n):
    $u, $j = <target:1>[$i], $i - 1
    while $j >= 0 and <target:1>[$j] > $u:
        <target:1>[$j + 1] = <target:1>[$j]
        $j -= 1
    <target:1>[$j + 1] = $u

for $i in range(n):
    found = False
    for $j in range(n - 1 - $i):
        if <target:1>[$j] > <target:1>[$j + 1]:
            <target:1>[$j], <target:1>[$j + 1] = <target:1>[$j + 1], <target:1>[$j]
            found = True
    if not found:
        break

for $i in <forwards>:
    $j, $k = 0, n
    while $j < $k:
        $m = ($j + $k) // 2
        if starts[$m] < idx[$i]:
            $j = $m + 1
        else:
            $k = $m
    bins[$i] = $j

for $i in range(1, n):
    for $j in range(1, n):
        if x[$i] == y[$j]:
            grid[$i, $j] = grid[$i - 1, $j - 1] + 1
        else:
            grid[$i, $j] = max(grid[$i - 1, $j], grid[$i, $j - 1])

for $i in range(n):
    for $j in range(n - 1, idx[$i] - 1, -1):
        out[$j] = max(out[$j], out[$j - idx[$i]] + x[$i])

for $k in range(n - 1):
    $j = $k + np.argmax(a[$k:, $k])
    if $j != $k:
        a[[$k, $j]] = a[[$j, $k]]
    a[$k + 1 :, $k:] = (a[$k + 1 :, $k:] - np.outer(a[$k + 1 :, $k], a[$k, $k:])) % 5

for $k in range(n):
    <table:1>[:] = np.maximum(<table:1>, np.minimum(<table:1>[:, $k, None], <table:1>[$k]))

for $u in <vector>:
    if $u > <number>:
        out[c % n] = $u
        c += 1

for $i in <forwards>:
    $j, $k = idx[$i] + 12, starts[$i]
    while $k != 0:
        $j, $k = $k, $j % $k
    bins[$i] = $j

while np.abs(<target:1>).max() > 1 and c < 20:
    <target:1>[:] = np.abs(<target:1>) // 2
    c += 1

$i, $j = 0, n - 1
while $i < $j:  # position $i, position $j
    if <test>:
        $i += 1
    else:
        <simple>
        $j -= 1
""",
    "stateful": """
$u = None
for $i in <forwards>:  # counter $i
    if $u is None or <element:1> <compare> $u:
        $u, p = <element:1>, $i
if $u is not None:
    s = $u

$u = np.inf
for $i in range(n):  # counter $i
    $u = min($u, <element>)
    <target>[$i] = $u

$b = (x[0], 0)
for $i in <range>:  # counter $i
    if <element:1> > $b[0]:
        $b = (<element:1>, $i)
s, p = $b

$d = {"total": x[0], "count": 0}
for $i in <range>:  # counter $i, leave break, skip continue
    <statement>
    if <test>:
        $d["total"] += <element>
        $d["count"] += 1
s, c = $d["total"], $d["count"]

$l = [0] * n
for $i in <range>:  # counter $i
    $l[<index>] += <integer>
$r = np.array($l, int)

$l = [x[0], y[0]]
for $i in <range>:  # counter $i
    $l[$i % 2] = ($l[0] + <element>) % 5
s, t = $l

$i = 0
for $i in <range>:  # counter $i, leave break, skip continue
    <body>
p = $i

for $i in <range>:  # counter $i
    $i = idx[$i] if <test> else n - 1 - $i
    <simple>

for $i, $j in itertools.product(range(n), range(0, n, 2)):  # counter $i, counter $j, leave break
    <body>

for $i, $j in np.ndindex(a.shape):  # counter $i, counter $j, skip continue
    <body>

for $u, $w in zip(reversed(<array>), <array>[1:]):  # item $u, item $w, leave break
    <body>

$v = <array>  # row $v
for $i in <range>:  # counter $i
    <simple>
    $v = <vector>
<simple>

for $i in range(0, n, 4):  # counter $i
    $v = <target>[$i : $i + 4]
    for $j in range(len($v)):  # counter $j
        $v[$j] += <element>
""",
    "optional": """
$u = $j = None
for $i in <range>:  # counter $i, leave break, skip continue
    if <test> and ($u is None or <element:1> <compare> $u):
        $u, $j = <element:1>, $i
    <statement>
if $u is not None:
    s, p = $u, $j

for $i in <range>:  # counter $i, leave break, skip continue
    <statement>
    if <test>:
        $u, $j, found = <element>, $i, True
if <test> and found:
    s, p = $u, $j

$v = None
for $i in <range>:  # counter $i, leave break, skip continue
    if $v is not None:  # row $v
        <simple>
    if <test>:
        $v = <vector>.copy()
    elif <rarely>:
        $v = None
out = out if $v is None else $v

$v = None
for $i in <range>:  # counter $i
    <simple>
    if <test>:
        $v = <vector>
if $v is not None:  # row $v
    <statement>

$m = "low"
for $i in <range>:  # counter $i, leave break, skip continue
    if $m == "low" and <test>:
        $m = "high"
        <statement>
    elif $m != "low" and <test>:
        $m = "low" if $m == "top" else "top"
    c += len($m)

$d = {"last": None, "mode": "a"}
for $i in <range>:  # counter $i, leave break, skip continue
    if <test>:
        s += $d["last"] or len($d["mode"])
        $d["last"] = <element> if <test> else None
    if <test>:
        $d["mode"] = "bb" if $d["last"] is None else "a"
    <statement>

$l = []
for $i in <forwards>:  # counter $i
    $l.append(<element> if <test> else None if <test> else "gap")
for $u in $l:
    s += 1 if $u is None else 2 if isinstance($u, str) else $u
""",
    "helped": """
def $f($v, $j, $u):  # row $v, position $j, item $u
    <helper_body>
for $i in <range>:  # counter $i, helper $f
    <target>[$i] = $f(<vector>, $i, <element>)

def $f($v, $j, $u):  # row $v, position $j, item $u
    <helper_body>
pass  # helper $f
<loop>
s += $f(x, 2, y[0])
""",
    "helper_body": """
if <condition>:
    return <value>
return <value>

for $i in <range>:  # counter $i
    if <rarely>:
        return <value>
return <element>

$u = <item>
for $i in <range>:  # counter $i
    $u = $u + <value>
return $u % 16

$u = abs(<item>) + 1
while $u < 20:
    $u = $u * 2 if <test> else $u + 3
return $u

<row>[<position>] += 1
return <element>
""",
}

OF_INTEGERS = {"zero": "0", "fraction": "2"}
OF_FLOATS = {"zero": "0.0", "fraction": "0.5 | -1.5 | 2.0"}
