"""A random program: lines of its front end's language, each with the value that it should give."""

from dataclasses import dataclass, replace

from fuzz.programs.values import Value


@dataclass(frozen=True)
class Step:
    value: Value
    law: str
    line: str
    operands: tuple[Value, ...]
    also: tuple[Value, ...]  # exact operands that only steer it, such as masks and indices
    terms: int  # in each of its sums

    @property
    def reads(self):
        return (*self.operands, *self.also)


@dataclass(frozen=True)
class Program:
    inputs: tuple[Value, ...]
    constants: tuple[Value, ...]
    steps: tuple[Step, ...]
    results: tuple[Value, ...]

    def pruned(self, results, cuts):
        """Only what the values of these names need. Those named in `cuts` become inputs."""
        results = [s.value for s in self.steps if s.value.name in results] or self.results
        needed, steps, cut = set(results), [], []
        for step in reversed(self.steps):
            if step.value in needed and step.value.name in cuts and step.value not in results:
                cut.append(step.value)
            elif step.value in needed:
                steps.append(step)
                needed.update(step.reads)
        return replace(
            self,
            inputs=(*(x for x in self.inputs if x in needed), *reversed(cut)),
            constants=tuple(c for c in self.constants if c in needed),
            steps=tuple(reversed(steps)),
            results=tuple(results),
        )

    def check(self, got, signed_zeros=True):
        for value, result in zip(self.results, got, strict=True):
            value.check(result, signed_zeros)

    def function(self, scope):
        """The program as a Python function, if that is its language."""
        scope = {**scope, **{c.name: c.array for c in self.constants}}
        exec(compile(str(self), "program.py", "exec"), scope)
        return scope["program"]

    def __str__(self):
        lines = [f"def program({', '.join(x.name for x in self.inputs)}):"]
        lines += [f"# {x}: {x.type}" for x in self.inputs]
        lines += [f"# {c}: {c.type}{_few(c)}, a constant" for c in self.constants]
        lines += [f"{step.line}  # {step.value.type}" for step in self.steps]
        return "\n    ".join([*lines, f"return ({', '.join(v.name for v in self.results)},)"])


def _few(constant):
    return f" = {constant.tolist()}" if constant.size <= 8 else ""
