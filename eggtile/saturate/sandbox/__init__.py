"""Saturating where it can be stopped: in a second Python, when this one will not do.

`runaway` finds the user's rules that never end. It runs its trials in a `child`, whose side of the
conversation is `server`. The child answers in `messages`, and `pickler` carries graphs between the
two.
"""
