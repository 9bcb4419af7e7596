"""What a compile leaves to be read: each kernel in words, and what each rule and step cost.

`records.py` has the types. `describe.py` and `stats.py` make them from a plan, and `derivation.py`
from the algebra's choice, with `notation.py` and `subscripts.py` to write terms as NumPy does.
`words.py` prints them for `Program.explain`.
"""
