"""The values that pass between the compiler's stages.

The algebra   A `Graph` (`graph.py`) of tensors (`tensor.py`), which `build.py` constructs. Their
              parts are in `dtypes.py`, `ops.py`, `indexmap.py` and `custom.py`. `interpret.py`
              says what they mean, and `serialize.py` how they are saved.
Control       `control.py` has loops and branches, and `control_passes.py` tidies them.
On graphs     `ranges.py` bounds values, and `narrow.py` sees the narrow dtypes that hold them.
              `forwarding.py`, `windows.py`, `factors.py`, `keepdims.py` and `weights.py` each make
              one small rewrite.
A call        `signature.py` is what a front end hands over. Named dimensions are in `dims.py`,
              `sized.py` and `binding.py`.
E-graphs      `forms.py` is the algebra's once saturated, and `offers.py` the schedule's, whose
              goals are about `regions.py`, and whose reducers hold a `formula.py`.
Loop nests    `expr.py` is the value of one element, at the indices of `affine.py`. `threads.py`
              spreads a tile over a GPU's threads.
"""
