"""The HTML report: one file, with no script and nothing to fetch."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from eggtile.backends.executable import DeviceExecutable
from eggtile.compilation import Compilation
from eggtile.ir.graph import postorder
from eggtile.ir.signature import Traced
from eggtile.report import words
from eggtile.report.describe import outline
from eggtile.report.records import Outline, Report
from eggtile.runtime.compiled import Compiled
from eggtile.saturate.commands import Command
from eggtile.saturate.rulebook import catalogue
from eggtile.tools.explain.drawing import COLOURS, Row, badge, growth, listing, text
from eggtile.tools.explain.verdict import brief

_MOST_OPEN = 12  # kernels, or inputs; more are folded away
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_LLVM_FUNCTION = re.compile(r"^define [^@\n]*@([\w.]+)\(.*?^}", re.M | re.S)
_LLVM_LAUNCH = re.compile(r"^ *; kernel(\d+)\S*$.*?call void [^@\n]*@([\w.]+)", re.M | re.S)
_CUDA_FUNCTION = re.compile(r'^extern "C" __global__ [^\n]* (\w+)\($.*?^}', re.M | re.S)


def page(compilation: Compilation) -> str:
    traced, options, compiled = compilation.traced, compilation.options, compilation.compiled
    report, lines = compiled.report, [t.line for t in traced.graph.tensors]
    # To list the rules takes only the name and arity of each custom op that they mention.
    absent: list[Any] = [SimpleNamespace(name=k, _arity=n) for k, n in compilation.absent.items()]
    rules = {rule.name: rule for rule in catalogue(options.rules, (*options.operations, *absent))}
    anchors = {name: f"rule{n}" for n, name in enumerate(rules)}
    heading = text(words.heading(report))
    inputs = ", ".join(f"{text(s.name)}: {s.dtype}{list(s.shape)}" for s in compiled.inputs)
    sections = {
        "Derivation": _derivation(report, lines, anchors),
        "Graph": _graphs(traced, report, lines, anchors),
        "Kernels": _kernels(compiled, lines, anchors),
        "Search": _search(report),
        "Rules": _rules(report, rules, anchors),
    }
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f"<title>eggtile: {heading}</title>",
        f"<style>{Path(__file__).with_suffix('.css').read_text('utf-8')}</style>",
        f"<h1>{heading}</h1>",
        f'<p class="note">Compiled with <code>math="{options.math}"</code>.</p>',
        _details(len(compiled.inputs) <= _MOST_OPEN),
        f"<summary>{words.plural(len(compiled.inputs), 'input')}</summary>",
        f"<p><code>{inputs}</code></p></details>",
        *(f"<p><b>{name.title()}:</b> {text(note)}</p>" for name, note in words.notes(report)),
        "<nav>" + "".join(f'<a href="#{name.lower()}">{name}</a>' for name in sections) + "</nav>",
    ]
    for name, section in sections.items():
        parts += [f'<h2 id="{name.lower()}">{name}</h2>', *section]
    return "\n".join([*parts, "</html>\n"])


def _details(is_open: bool) -> str:
    return "<details open>" if is_open else "<details>"


def _linked(counts: Mapping[str, int], anchors: Mapping[str, str]) -> str:
    return ", ".join(
        f'<a href="#{anchors.get(name, "rules")}">{text(name)}</a>'
        + (f"&nbsp;x{n}" if n > 1 else "")
        for name, n in counts.items()
    )


def _derivation(report: Report, lines: Sequence[str], anchors: Mapping[str, str]) -> Iterator[str]:
    found = report.derivation
    steps, lost = words.entries(found.steps, found.lost, report.seconds, lines)
    if steps:
        yield '<p class="note">From the program as written to the one that was compiled. In each'
        yield "step a rule replaces an expression with an equal one.</p>"
    else:
        yield "<p>No rewrite was chosen.</p>"
    yield from _entries(steps, found.more_steps, anchors)
    if lost:
        yield '<h3>Forms that lost</h3><p class="note">Each time is of the whole program with that'
        yield "one change. It is <i>predicted</i> from its kernels, or only <i>estimated</i> from"
        yield "its operations.</p>"
        yield from _entries(lost, found.more_lost, anchors)


def _entries(
    entries: Sequence[words.Entry], more: int, anchors: Mapping[str, str]
) -> Iterator[str]:
    yield '<ol class="entries">'
    for entry in entries:
        rules = ", then ".join(_linked({rule: 1}, anchors) for rule in entry.rules)
        yield f'<li>{rules} <span class="note">{text(entry.remark)}</span><dl>'
        for name, value in entry.fields:
            shown = "<br>".join(map(text, value))
            is_prose = name in ("where", "ruled out")
            yield f"<dt>{name}</dt><dd>{shown if is_prose else f'<code>{shown}</code>'}</dd>"
        yield "</dl></li>"
    yield "</ol>" + (f'<p class="note">And {more:,} more.</p>' if more else "")


def _graphs(
    traced: Traced, report: Report, lines: Sequence[str], anchors: Mapping[str, str]
) -> Iterator[str]:
    before, after = outline(traced.graph.numbered()), report.graph
    covering = defaultdict(list)
    for number, kernel in enumerate(report.kernels, 1):
        for origin in {after.tensors[n].origin for n in kernel.tensors}:
            covering[origin].append(number)
    written = [Row(n, covering[n]) for n in _operations(before)]
    algebra = _linked(report.algebra, anchors)
    yield '<p class="note">One row an operation, joined to those that read it. A number marks the'
    yield "kernel that computes it; a row with none was rewritten, or needs no work.</p>"
    if algebra:
        yield f"<p>Rewritten by {algebra}.</p>"
    yield '<div class="columns">'
    sides = ("As written", before, written, "a"), ("As compiled", after, _by_kernel(report), "b")
    for title, graph, rows, key in sides:
        count = words.plural(len(_operations(graph)), "operation")
        yield f"<div><h3>{title}<small>{count}</small></h3>{listing(graph, rows, lines, key)}</div>"
    yield "</div>"


def _operations(graph: Outline) -> list[int]:
    outputs = set(graph.outputs)
    return [n for n, tensor in enumerate(graph.tensors) if tensor.operands or n in outputs]


def _by_kernel(report: Report) -> list[Row]:
    """The compiled graph in launch order. What no kernel computes stands before its reader."""
    tensors, rows = report.graph.tensors, []
    operations = set(_operations(report.graph))
    placed = {n for kernel in report.kernels for n in kernel.tensors}

    def bring(roots: Sequence[int]) -> None:
        for n in postorder(roots, lambda n: () if n in placed else tensors[n].operands):
            if n not in placed and n in operations:
                rows.append(Row(n))
            placed.add(n)

    for number, kernel in enumerate(report.kernels, 1):
        members = [n for n in kernel.tensors if n in operations]
        bring([operand for n in members for operand in tensors[n].operands])
        rows += (Row(n, [number]) for n in members)
    bring(report.graph.outputs)
    return rows


def _kernels(compiled: Compiled, lines: Sequence[str], anchors: Mapping[str, str]) -> Iterator[str]:
    kernels, source = compiled.report.kernels, compiled.executable.source
    total = sum(k.seconds * k.runs for k in kernels) or 1
    yield '<p class="note">In launch order. The bar shows their shares of the predicted time.</p>'
    yield '<div class="shares">'
    for number, k in enumerate(kernels, 1):
        yield (
            f'<a class="c{number % COLOURS}" style="flex:{1000 * k.seconds * k.runs / total:.2f}" '
            f'href="#kernel{number}" title="kernel {number}: {words.duration(k.seconds)}"></a>'
        )
    yield "</div>"
    functions, called = _code(compiled)
    shown: dict[str, int] = {}
    for number, k in enumerate(kernels, 1):
        opened = " open" if len(kernels) <= _MOST_OPEN else ""
        names = words.counted(Counter(k.operations)) or "a copy"
        yield f'<details class="kernel c{number % COLOURS}"{opened}><summary><h3>{badge(number)}'
        yield f"{text(k.results)}<small>{words.predicted(k)}, {k.seconds * k.runs / total:.1%}"
        yield ("" if opened else f" · {text(names)}") + "</small></h3></summary>"
        yield f'<dl id="kernel{number}">'
        if k.within:
            scopes = (words.scope_heading(compiled.report, n, lines) for n in k.within)
            yield f"<dt>within</dt><dd>{'<br>'.join(map(text, scopes))}</dd>"
        for name, value in words.fields(k, lines):
            shows = _linked(k.rules, anchors) if name == "rules" else "<br>".join(map(text, value))
            yield f"<dt>{name}</dt><dd>{shows}</dd>"
        yield "</dl>"
        for name in called[number]:
            if (first := shown.setdefault(name, number)) != number:
                yield f"<small>It shares the code of kernel {badge(first)}</small>"
            elif name in functions:
                yield _folded(f"Code of {name}", functions.pop(name))
        yield "</details>"
    for number, step in enumerate(compiled.report.steps, 1):
        place = f"after kernel {step.after}" if step.after else "first"
        yield f"<h3>Library step {number}: {text(step.results)}<small>{place}</small></h3><dl>"
        for name, value in words.step_fields(step, lines):
            yield f"<dt>{name}</dt><dd>{'<br>'.join(map(text, value))}</dd>"
        yield "</dl>"
    pattern = (
        _CUDA_FUNCTION if isinstance(compiled.executable, DeviceExecutable) else _LLVM_FUNCTION
    )
    rest = pattern.sub(lambda function: "" if function[1] in shown else function[0], source)
    yield _folded("The rest of the code", re.sub(r"\n{3,}", "\n\n", rest).strip())


def _folded(title: str, code: str) -> str:
    summary = f"{title}, {words.plural(len(code.splitlines()), 'line')}"
    return f"<details><summary>{summary}</summary><pre>{escape(code, quote=False)}</pre></details>"


def _code(compiled: Compiled) -> tuple[dict[str, str], dict[int, list[str]]]:
    """Each function's text, and the functions that each kernel runs. Equal kernels share some."""
    executable, called = compiled.executable, defaultdict(list)
    if isinstance(executable, DeviceExecutable):
        launches = iter(executable.launches)
        for number, kernel in enumerate(compiled.report.kernels, 1):
            called[number] = [next(launches).kernel for _ in range(kernel.launches)]
        return {f[1]: f[0] for f in _CUDA_FUNCTION.finditer(executable.source)}, called
    functions = {f[1]: f[0] for f in _LLVM_FUNCTION.finditer(executable.source)}
    for digits, name in _LLVM_LAUNCH.findall(functions["eggtile_run"]):
        called[int(digits)].append(name)
    if not called:  # LLVM's passes, which run on a user's own code, drop the comments
        for name in functions:
            if number_in := re.match(r"kernel(\d+)", name):
                called[int(number_in[1])].append(name)
    return functions, called


def _search(report: Report) -> Iterator[str]:
    yield '<p class="note">Rules add alternatives to an e-graph, an iteration at a time, until none'
    yield 'has more to add. Its <span class="key c1">nodes</span> are terms and facts; its'
    yield '<span class="key c2">classes</span> are sets of equal terms.</p>'
    yield '<div class="charts">'
    for phase in report.stats.phases:
        stop = phase.stop if phase.stop == "saturated" else f"stopped at its {phase.stop}"
        yield f"<div><h3>{phase.name}<small>{words.duration(phase.seconds)}, {stop}</small>"
        yield f"</h3>{growth(phase.history) if phase.history else ''}</div>"
    yield "</div>"


def _meaning(rule: Command) -> str:
    return text(rule.comment) or f"<small><code>{text(brief(rule))}</code></small>"


def _rules(
    report: Report, rules: Mapping[str, Command], anchors: Mapping[str, str]
) -> Iterator[str]:
    uses = report.uses
    groups: dict[str, list[str]] = {"used": [], "matched, and not used": [], "with no match": []}
    used, matched, idle = groups.values()
    for name in sorted(rules, key=lambda name: -uses[name]):
        rule, its = rules[name], report.stats.of_rule(name)
        figures = f"{uses[name]:,}", f"{its.matches:,}", words.duration(its.seconds)
        (used if uses[name] else matched if its.matches else idle).append(
            f'<tr id="{anchors[name]}"><td><code>{text(name)}</code><td>{rule.ruleset}'
            + "".join(f'<td class="number">{figure}' for figure in figures)
            + f"<td><small>{text(rule.where)}</small><td>{_meaning(rule)}"
        )
    head = "<tr><th>Rule<th>Class" + "".join(
        f'<th class="number">{name}' for name in ("Uses", "Matches", "Time")
    )
    yield '<p class="note">A rule offers an alternative where it matches, and the cost model picks'
    yield 'among them. <code>program.explain("name")</code> says why one was not used.</p>'
    for title, rows in groups.items():
        if rows:
            yield _details(rows is used)
            yield f"<summary>{words.plural(len(rows), 'rule')} {title}</summary>"
            yield f'<div class="table"><table>{head}<th>Place<th>Meaning{"".join(rows)}</table>'
            yield "</div></details>"
