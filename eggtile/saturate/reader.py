"""Reading: the text of a rule file to commands for egglog.

`read` takes the text and the names in scope. It gives a `Command` for each declaration and each
rule, or raises a `RuleError` at the first mistake. A rule file is data, so only the forms listed
here get through. The file's own names get a prefix, so that no two files clash:

    >>> from eggtile.saturate.rulebook import visible
    >>> text = '''(relation big (Tensor))
    ...           (rule ((> (size t) 99)) ((big t)) :name "big" :ruleset analyse)'''
    >>> _, rule = read(text, "mine.egg", visible(), "user0.")
    >>> rule.where, rule.ruleset, rule.actions
    ('mine.egg:2', 'analyse', ('(user0.big ?t)',))

A `rewrite` becomes a `rule` whose action is a `union`. Each rule is expanded (`expansion`), checked
(`variables`, `sorts`, `goals`), and given actions that note what it made, so that a result can be
traced to its rules.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import zip_longest

from eggtile.errors import RuleError
from eggtile.saturate import goals, reducers
from eggtile.saturate.commands import (
    ALGEBRA,
    CUSTOM_OP_PREFIX,
    RULESETS,
    Command,
    Fact,
    File,
    Name,
    nearest,
)
from eggtile.saturate.constants import constant_value
from eggtile.saturate.expansion import BUILT_IN, EPILOGUE, Expansion
from eggtile.saturate.sorts import BASE_SORTS, PRIMITIVES, Sorts
from eggtile.saturate.syntax import (
    Mistake,
    SExpr,
    SList,
    is_keyword,
    is_symbol,
    line_of,
    parse,
    quote,
    show,
    walk,
    written,
)
from eggtile.saturate.variables import check_bound, check_guards

_USAGE = {
    "rewrite": 'left right :name "..." :ruleset ...',
    "birewrite": 'left right :name "..." :ruleset ...',
    "rule": '(fact ...) (action ...) :name "..." :ruleset ...',
    "reducer": ':state ((leader term) (follower term)) :move ... :name "..." :ruleset ...',
    "stand-in": 'Name (leader term) :value ... :name "..."',
    "define": "(name parameter ...) body",
    "relation": "name (Sort ...)",
    "function": "name (Sort ...) Sort :merge ...",
    "sort": "Name",
    "datatype": "Name (Constructor Sort ...) ...",
    "constructor": "Name (Sort ...) Sort",
}
_OPEN_RULESETS = "exact, reorder or fast for algebra; analyse, fusion, grids or tiling"
_LEFT = "left-side"  # the variable that a rewrite binds to its match


def read(
    text: str,
    name: str,
    scope: dict[str, Name],
    prefix: str,
    language: dict[str, Name] | None = None,
    trusted: bool = False,
) -> Iterator[Command]:
    """A file's commands. Its declarations go into `scope`, spelled with `prefix` in egglog.

    `language` has the built-in names, the private ones included. By default it is `scope`.
    A file that is `trusted` is read sooner, as its rules are not searched for mistakes.
    """
    file = File(name, prefix, scope, scope if language is None else language, trusted)
    lines = re.split(r"\r\n?|\n", text.removeprefix("\ufeff"))
    comment, previous_line = "", 0
    for line, form in parse("\n".join(lines), file.name):
        # A comment describes the next rule, past any declarations, unless a blank line comes first.
        if line != previous_line:
            if above := _comment(lines, line):
                comment = above
            elif not lines[line - 2].strip():
                comment = ""
        previous_line = line
        reader = _FormReader(file, line)
        try:
            commands = list(reader.command(form))
        except Mistake as mistake:
            raise reader.error(str(mistake), mistake.line) from None
        except RecursionError:
            raise reader.error("its defines nest too deeply") from None
        source = show(form)
        gloss = lines[line - 1].partition(";")[2].strip("; \t") or _comment(lines, line)
        for command in commands:
            command = replace(command, source=source, comment=comment)
            yield command if command.name else replace(command, gloss=gloss)
        if ":name" in form:
            comment = ""


def declare_operation(name: str, arity: int, scope: dict[str, Name]) -> list[Command]:
    """The constructor of a user's operation, which goes into `scope`."""
    sorts, spelling = ("i64", *["Tensor"] * arity), CUSTOM_OP_PREFIX + name
    scope[name] = Name("operation", spelling, sorts, "Tensor")
    texts = (
        f"(constructor {spelling} ({' '.join(sorts)}) Tensor)",
        f"(relation made-{spelling} (String {' '.join(sorts)}))",
    )
    return [Command(text, f"the operation {name}") for text in texts]


def _comment(lines: list[str], line: int) -> str:
    """The comment just above this line, less any heading."""
    first = line - 1
    while first and lines[first - 1].lstrip().startswith(";"):
        first -= 1
    texts = (text.strip().lstrip("; \t") for text in lines[first : line - 1])
    return " ".join(text for text in texts if text and not text.startswith("--"))


def _texts(forms: Iterable[SExpr]) -> tuple[str, ...]:
    return tuple(map(show, forms))


def _options(forms: list[SExpr]) -> dict[str, SExpr]:
    """The `:keyword value` pairs that end a form."""
    options: dict[str, SExpr] = {}
    for key, value in zip_longest(forms[::2], forms[1::2], fillvalue=""):
        if not is_keyword(key):
            raise Mistake(f"{quote(key)} is left over: an option takes one value", key)
        if value == "" or is_keyword(value):
            raise Mistake(f"{key} has no value", key)
        if show(key) in options:
            raise Mistake(f"{key} is given twice", key)
        options[show(key)] = value
    return options


def _guards(options: dict[str, SExpr]) -> list[SExpr]:
    guards = options.get(":when", [])
    if not isinstance(guards, list):
        raise Mistake(":when takes a list of guards, as in :when ((floating x))", guards)
    return guards


class _FormReader:
    """Reads one top-level form."""

    def __init__(self, file: File, line: int) -> None:
        self.file, self.scope, self.line = file, file.scope, line
        self.where = f"{file.name}:{line}"
        self.rule = ""

    def error(self, message: str, line: int = 0) -> RuleError:
        rule = f' rule "{self.rule}":' if self.rule else ""
        return RuleError(f"{self.file.name}:{line or self.line}:{rule} {message}")

    def command(self, form: list[SExpr]) -> Iterator[Command]:
        end = next((i for i, f in enumerate(form) if is_keyword(f)), len(form))
        options = _options(form[end:])
        match form[:end]:
            case ["rule", list(query), list(actions)]:
                yield self.read_rule(query, actions, self.ruleset(options))
            case ["rewrite", left, right]:
                yield self.read_rewrite(left, right, options)
            case ["birewrite", left, right]:
                yield self.read_rewrite(left, right, options)
                yield self.read_rewrite(right, left, options)
            case ["reducer"]:
                yield self.read_reducer(options)
            case ["stand-in", str(name), state]:
                self.ruleset({**options, ":ruleset": "fusion"}, ":when", ":start", ":value")
                yield self.declare("constructor", name, ["Tensor", "i64"], "Goal")
                rule = reducers.stand_in(self.file, name, state, _guards(options), options)
                yield self.read_rule(*rule, "fusion")
            case ["define", [str(name), *parameters], body]:
                self.define(name, parameters, body)
            case ["sort", str(name)]:
                yield self.declare("sort", name)
            case ["datatype", str(name), *variants]:
                yield self.declare("sort", name)
                for variant in variants:
                    if not isinstance(variant, list) or not variant:
                        raise Mistake(f"{quote(variant)} is not (Constructor Sort ...)", variant)
                    yield from self.command(["constructor", variant[0], variant[1:], name])
            case ["relation", str(name), list(inputs)]:
                yield self.declare("relation", name, inputs)
            case ["function", str(name), list(inputs), str(output)]:
                merge = self.merge(options.get(":merge", "old"), self.sort(output))
                yield self.declare("function", name, inputs, output, f":merge {merge}")
            case ["constructor", str(name), list(inputs), str(output)]:
                if self.sort(output) == "Tensor" and self.file.prefix:
                    raise Mistake("a rule file cannot add a kind of Tensor; an Operation can")
                if self.sort(output) in BASE_SORTS:
                    raise Mistake(f"a constructor makes terms; a table of {output} is a function")
                yield self.declare("constructor", name, inputs, output)
                if self.sort(output) == "Tensor":
                    yield self.declare("relation", f"made-{name}", ["String", *inputs])
            case ["offer", str(name), list(inputs), str(output)] if not self.file.prefix:
                yield self.declare("offer", name, inputs, output)
            case [str(head), *rest] if head in _USAGE:
                if inner := next(filter(is_keyword, walk(*rest)), None):
                    raise Mistake(f"{inner} is inside a term; a ) is missing before it", inner)
                raise Mistake(f"cannot read {quote(form)}; write ({head} {_USAGE[head]})")
            case _:
                raise Mistake(f"cannot read {quote(form)}; a rule file holds {', '.join(_USAGE)}")

    def define(self, name: str, parameters: list[SExpr], body: SExpr) -> None:
        built_in_constant = not self.file.prefix and not parameters
        if built_in_constant and (value := constant_value(body, self.scope, {})) is not None:
            body = value
        # The body keeps the meanings that its names have here, whatever hides them later.
        seen = {f: self.scope[f] for f in walk(body) if isinstance(f, str) and f in self.scope}
        self.scope[name] = Name(
            kind="define",
            spelling=self.file.prefix + name,
            inputs=tuple(map(show, parameters)),
            file=self.file.name,
            body=body,
            scope=seen,
        )

    def declare(
        self, kind: str, name: str, inputs: SExpr = "", output: str = "", rest: str = ""
    ) -> Command:
        spelling = self.file.prefix + name
        if not is_symbol(name):
            raise Mistake(f"the name of a {kind} takes no quotes", name)
        if (old := self.scope.get(name)) and old.spelling == spelling and old.kind != "define":
            raise Mistake(f"{name} is declared twice", name)
        sorts = tuple(map(self.sort, inputs)) if isinstance(inputs, list) else ()
        if output:
            output = self.sort(output)
        goal = ""
        if kind == "offer":  # it meets the goal that was declared last
            goal = [n.spelling for n in self.scope.values() if n.kind == "constructor"][-1]
        self.scope[name] = Name(kind, spelling, sorts, output, self.file.name, goal)
        if kind == "offer":  # its first field is the rule that made it
            kind, sorts = "constructor", ("String", *sorts)
        signature = "" if kind == "sort" else f"({' '.join(sorts)}) {output} {rest}"
        return Command(f"({kind} {spelling} {signature})", self.where)

    def sort(self, form: SExpr) -> str:
        """The sort that `form` names, as egglog spells it."""
        name = self.scope.get(show(form))
        if name and name.kind == "sort":
            return name.spelling
        if show(form) not in BASE_SORTS:
            known = [*(key for key, n in self.scope.items() if n.kind == "sort"), *BASE_SORTS]
            hint = nearest(show(form), known) or f"; there are {', '.join(known[-12:])}"
            raise Mistake(f"{quote(form)} is not a sort{hint}", form)
        return show(form)

    def merge(self, form: SExpr, sort: str) -> str:
        """A function's `:merge` as text, once it is seen to give this sort."""

        def marked(part: SExpr) -> SExpr:
            if isinstance(part, list) and part and show(part[0]) in PRIMITIVES:
                return SList([part[0], *map(marked, part[1:])], line_of(part), part)
            if part not in ("old", "new") and not isinstance(part, int | float):
                cause = f"a merge takes old, new, numbers and arithmetic, not {quote(part)}"
                raise Mistake(cause, part)
            return f"?{part}" if isinstance(part, str) else part

        Sorts({}, {"?old": sort, "?new": sort}).expect(marked(form), sort, "its :merge")
        return show(form)

    def ruleset(self, options: dict[str, SExpr], *others: str) -> str:
        """Take the rule's name from its options, and give its ruleset."""
        name, ruleset = options.get(":name", ""), options.get(":ruleset", "")
        known = [":name", ":ruleset", *others]
        if isinstance(name, str) and not is_symbol(name):
            self.rule = name.strip('"')
        if unknown := sorted(options.keys() - known):
            hint = f"; it takes {', '.join(known)}"
            if unknown[0] == ":when":
                hint = "; its guards stand among its facts"
            raise Mistake(f"this form takes no {unknown[0]}{hint}", options[unknown[0]])
        if not isinstance(name, str) or is_symbol(name) or name == '""':
            raise Mistake('a rule needs a name in double quotes, as in :name "log-exp"', name)
        if ruleset == "":
            raise Mistake(f"a rule needs a :ruleset: {_OPEN_RULESETS}")
        if ruleset not in RULESETS:
            hint = nearest(show(ruleset).strip('"'), RULESETS) or f"; use {_OPEN_RULESETS}"
            raise Mistake(f"{quote(ruleset)} is not a ruleset{hint}", ruleset)
        return show(ruleset)

    def read_reducer(self, options: dict[str, SExpr]) -> Command:
        """It is a fusion rule, but has a class as a rewrite does."""
        math = self.ruleset(options, ":state", ":move", ":finish", ":stand-in", ":through", ":when")
        if math not in ALGEBRA:
            raise Mistake(f"a reducer's :ruleset is its class: one of {', '.join(ALGEBRA)}")
        guards: list[SExpr] = [*_guards(options), [BUILT_IN + "admits", f'"{math}"']]
        return self.read_rule(*reducers.reducer(self.file, guards, options), "fusion")

    def read_rewrite(self, left: SExpr, right: SExpr, options: dict[str, SExpr]) -> Command:
        ruleset, guards = self.ruleset(options, ":when"), _guards(options)
        if isinstance(left, list) and left[:1] == ["Elementwise"] and left[0] not in self.scope:
            left, right = self.with_epilogue(left, right)
        if not isinstance(left, list) and not guards:
            raise Mistake(f"{left} alone is nothing to match: rewrite from an operation", left)
        if isinstance(right, int | float):
            right = [BUILT_IN + "BroadcastLike", [BUILT_IN + "Number", right, _LEFT], _LEFT]
        union = SList([BUILT_IN + "union", _LEFT, right], line_of(right))
        pattern = SList([BUILT_IN + "=", _LEFT, left], line_of(left))
        pattern.source, union.source = left, "the right side"
        return self.read_rule([pattern, *guards], [union], ruleset)

    def with_epilogue(self, left: list[SExpr], right: SExpr) -> tuple[SExpr, SExpr]:
        """Which elementwise work follows is left to fusion. The rule needs just what is under."""
        match left, right:
            case [_, str(epilogue), under], [str(head), str(same), *args] if epilogue == same:
                if head in self.scope and self.scope[head].kind == "operation":
                    return under, ["Output", EPILOGUE, SList([head, *args], line_of(right))]
        raise Mistake("write (rewrite (Elementwise f pattern) (YourOperation f operand ...))")

    def read_rule(self, query: list[SExpr], actions: list[SExpr], ruleset: str) -> Command:
        if loose := [form for form in (*query, *actions) if not isinstance(form, list)]:
            cause = f"guards, facts and actions come in a list: write (({quote(loose[0])} ...))"
            raise Mistake(cause, loose[0])
        expansion = Expansion(self.file, self.rule)
        lookups, names = expansion.lookups, expansion.names
        facts, stated = [], []
        for fact in query:
            before = len(lookups)
            facts.append(expansion.expand(fact, matching=True))
            text = show(written(fact)).replace(BUILT_IN, "")
            stated.append(Fact(text, _texts([facts[-1], *lookups[before:]])))
        query_lookups = list(lookups)
        effects = [expansion.expand(action, matching=False) for action in actions]
        action_lookups = lookups[len(query_lookups) :]
        if action_lookups:
            stated.append(Fact("the values that its right side looks up", _texts(action_lookups)))

        if not self.file.trusted:
            check_bound([*facts, *query_lookups], action_lookups, effects, names)
        facts += lookups
        sorts = Sorts(names)
        sorts.check(facts, effects)
        records = [record for effect in effects for record in self.record(effect, sorts)]
        if records and ruleset not in ALGEBRA:
            raise Mistake(f"it rewrites tensors, so its :ruleset is one of {', '.join(ALGEBRA)}")
        if not self.file.trusted:
            check_guards(facts, effects, names, sorts)
            goals.check_ruleset(facts, effects, names, ruleset)
            goals.check_offers(facts, effects, names, self.file.language)
            if ruleset not in ("analyse", *ALGEBRA):
                goals.check_no_new_tensors(facts, effects, names)

        return Command(
            text=show(["rule", [*facts], [*effects, *records]]).removesuffix(")"),
            where=self.where,
            name=self.rule,
            ruleset=ruleset,
            numbers=frozenset(expansion.numbers),
            facts=tuple(stated),
            actions=_texts(effects),
        )

    def record(self, effect: list[SExpr], sorts: Sorts) -> Iterator[SExpr]:
        """Actions that note the e-class that this rule added to, and the e-node that it made."""
        match effect:
            case ["union", left, right] if sorts.of(left) == "Tensor":
                yield ["joined", f'"{self.rule}"', left]
                if isinstance(right, list):
                    yield [f"made-{right[0]}", f'"{self.rule}"', *right[1:]]
            case _ if sorts.of(effect) == "Tensor":
                yield ["joined", f'"{self.rule}"', effect]
