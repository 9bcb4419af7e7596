"""Which rows of the front ends' tables, and which rules, the programs have used."""

from contextlib import ExitStack, contextmanager
from importlib import import_module
from unittest.mock import patch

from eggtile.frontends.numpy.arrays import array
from eggtile.frontends.numpy.following import watch
from eggtile.frontends.numpy.functions import special, ufuncs
from eggtile.ir.ops import FUNCTIONS
from eggtile.saturate.rulebook import catalogue, is_optional

# Where each front end looks its operations up, and the names that the report gives those tables
_LOOKUPS = {
    "numpy": [
        ("numpy", array.__name__, "IMPLEMENTATIONS"),
        ("ufuncs", ufuncs.__name__, "FORMULAS"),  # which is asked first about every ufunc
        ("scipy", special.__name__, "FUNCTIONS"),
    ],
    "onnx": [("onnx", "eggtile.frontends.onnx.graphs", "OPERATORS")],
    "torch": [("torch", "eggtile.frontends.torch.table", "DEFINITIONS")],
}


watch.HARMLESS_FILES.add(__file__)  # a recorder runs in the midst of traces


class _Recorder(dict):
    def __init__(self, title, table, rows):
        super().__init__(table)
        self.title, self.rows = title, rows

    def __getitem__(self, key):
        self.rows.add((self.title, _spelt(key)))
        return super().__getitem__(key)

    def get(self, key):
        self.rows.add((self.title, _spelt(key)))
        return super().get(key)


def _spelt(key):
    if isinstance(key, str):
        return key
    return "linalg." * ("linalg" in getattr(key, "__module__", "")) + key.__qualname__


@contextmanager
def recording(package):
    """Gives a set, to which each look-up adds its table's title and its row."""
    rows = set()
    with ExitStack() as stack:
        for title, name, table in _LOOKUPS.get(package, ()):
            module = import_module(name)
            recorder = _Recorder(title, getattr(module, table), rows)
            stack.enter_context(patch.object(module, table, recorder))
        yield rows


def tables(titles):
    """The rows of each table that has one of these titles."""
    lookups = (lookup for group in _LOOKUPS.values() for lookup in group if lookup[0] in titles)
    found = {title: {*map(_spelt, getattr(import_module(m), t))} for title, m, t in lookups}
    if "ufuncs" in found:
        ours = {name for name, row in FUNCTIONS.items() if hasattr(row.numpy, "nin")}
        found["ufuncs"] |= {*ours, *ufuncs.PRODUCTS, *ufuncs.UFUNCS}
    return found | {"rules": {rule.name for rule in catalogue([]) if _offers(rule)}}


def _offers(rule):
    """Other rules only find facts."""
    return is_optional(rule) and any(action.startswith("(union") for action in rule.actions)
