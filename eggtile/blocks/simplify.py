"""Tidying a graph with control before it is placed."""

from collections.abc import Container

from eggtile.ir.graph import Graph


def simplified(graph: Graph, disabled: Container[str]) -> Graph:
    return graph
