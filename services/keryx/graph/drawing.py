"""A program's nodes, roles and edges, as data and as Mermaid."""

from typing import Any

from langgraph.constants import END, START

from keryx.graph.program import Program


def outline(program: Program) -> dict[str, Any]:
    nodes = [
        {"name": name, "role": node.role, "idempotent": node.idempotent and not node.guards}
        for name, node in program.nodes.items()
        if name != START
    ]
    edges = [
        {"from": edge.source, "to": edge.target, "conditional": edge.conditional}
        | ({} if edge.data is None else {"label": str(edge.data)})
        for edge in program.graph.get_graph().edges
    ]
    return {"nodes": nodes, "edges": edges}


def as_mermaid(program: Program) -> str:
    shape = outline(program)
    ids = {START: "begin", END: "finish"} | {
        n["name"]: f"n{i}" for i, n in enumerate(shape["nodes"])
    }
    lines = ['begin(["start"])', 'finish(["end"])']
    for node in shape["nodes"]:
        about = f"role: {node['role']}" + ("" if node["idempotent"] else ", not idempotent")
        lines.append(f'{ids[node["name"]]}["{_as_text(node["name"])}<br/><i>{about}</i>"]')
    for edge in shape["edges"]:
        arrow = "-.->" if edge["conditional"] else "-->"
        label = f'|"{_as_text(edge["label"])}"|' if edge.get("label") else ""
        lines.append(f"{ids[edge['from']]} {arrow}{label} {ids[edge['to']]}")
    return "\n    ".join(["flowchart TD", *lines])


def _as_text(label: str) -> str:
    return "".join(c if c.isalnum() or c in " _-.," else f"#{ord(c)};" for c in label)
