"""Rules on loops: a graph with control in, an equal one with fewer or better loops out.

To *lift* a loop is to compute its results by array operations, which fusion, tiling and threads
then serve as any others. The rules are in `rules/loops/`. They offer, and price chooses.

    phase.py         every loop, from the inside out: the cheapest offer, and the new graph
    lifting.py       the offers for one loop, by way of
      bodies.py        its body, with branches as `where` and inner loops lifted
      description.py   that body as facts for the rules, with `places.py` to say which trips meet
      solving.py       the rules' terms as tensors: `batching.py`, `writing.py`, `contraction.py`
    time_tiling.py   a few steps of a stencil to a trip
    prices.py        the rough cycles of a loop, and of what may stand for it
    memory.py        that nothing stored grows with the loop's count
    workspace.py     the tensors that are made on the way; `layouts.py` reorders their axes
"""
