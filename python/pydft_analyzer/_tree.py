"""The calling context tree, as objects."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ._text import printable


@dataclass(eq=False)
class Node:
    """One path of calls, over all processes. `id` is its `Graph_Node`, and its row of `profile("tree")`."""

    id: int
    name: str
    level: int
    calls: int | None
    inclusive_ns: int | None
    self_ns: int | None
    parent: Node | None = field(repr=False)
    children: list[Node] = field(default_factory=list, repr=False)

    def path(self) -> list[str]:
        """The names from a root down to this node."""
        names: list[str] = []
        node: Node | None = self
        while node is not None:
            names.append(node.name)
            node = node.parent
        return names[::-1]


class CallTree(Sequence[Node]):
    """Every node, each after its parent and the longer sibling first."""

    COLUMNS = ("node", "name", "depth", "calls", "inclusive_ns", "self_ns", "parent")

    def __init__(self, rows: Iterable[tuple[Any, ...]]) -> None:
        """Each row has the `COLUMNS` of `call_tree`."""
        self._nodes: list[Node] = []
        self.roots: list[Node] = []
        for number, name, depth, calls, inclusive_ns, self_ns, above in rows:
            parent = None if above is None else self._nodes[above]
            node = Node(number, name, depth, calls, inclusive_ns, self_ns, parent)
            self._nodes.append(node)
            (self.roots if parent is None else parent.children).append(node)

    def __getitem__(self, index: Any) -> Any:
        return self._nodes[index]

    def __iter__(self) -> Iterator[Node]:
        return iter(self._nodes)

    def __len__(self) -> int:
        return len(self._nodes)

    def __repr__(self) -> str:
        return "\n".join(f"{'  ' * node.level}{printable(node.name)} ({node.calls})" for node in self)
