"""All that a traced function does not make itself: its arguments, and what it captures.

The function is never handed a mutable object of the user's. It gets a *stand-in*, which notes what
is read and keeps what is written to itself. So a trace changes nothing, and may be tried again.
What it noted becomes a `Script`, which reads and writes the real objects at every call.

| Value | Stand-in | A change |
| --- | --- | --- |
| Array | a traced array | is an input |
| Float, NumPy scalar | `numbers.py` | is an input |
| Int that keeps changing | `numbers.py`, `changing.py` | is an input, or binds a name |
| Other int, string, class, module, ... | itself | selects another trace |
| Object, function | `objects.py`, `functions.py` | depends on the attribute |
| List, dict, set, deque | `containers.py` | depends on the item |
| A library's object | `opaque.py` | depends on the answer to each question |
"""
