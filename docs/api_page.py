"""Writes api.md from the docstrings: `python docs/api_page.py`."""

import ast
from collections.abc import Iterator
from pathlib import Path

PAGE = Path(__file__).with_name("api.md")
PACKAGE_DIRECTORY = Path(__file__).parents[1] / "fruit_perception"
INTRODUCTION = "# API reference\n\nThe docstrings have the details. [library.md](library.md) has examples.\n"
PUBLIC_NAMES = {
    "config": ["Settings"],
    "pipeline": ["Pipeline"],
    "observer": ["Observer"],
    "camera.frame": ["Frame", "Pinhole", "RightView", "DepthView"],
    "result": ["Result"],
    "fruit": ["Fruit"],
    "harvest.picking": ["Picker", "Request", "Offer"],
    "harvest.refusal": ["Refusal"],
    "replay.run": ["replay_bag"],
    "detectors.contract": ["Detection"],
    "detectors.method": ["Method"],
    "training.contract": ["TrainingJob"],
}


def _summarize_docstring(text: str | None) -> str:
    return " ".join((text or "").split("\n\n")[0].split())


def _format_signature(function: ast.FunctionDef) -> str:
    if any("property" in ast.unparse(decorator) for decorator in function.decorator_list):
        return function.name
    parameters = [each.arg for each in function.args.args if each.arg not in ("self", "cls")]
    return f"{function.name}({', '.join(parameters)})"


def _list_members(definition: ast.ClassDef) -> Iterator[tuple[str, str]]:
    """Yield the name or signature, and the summary, of each public field and documented method."""
    for node, following in zip(definition.body, [*definition.body[1:], None], strict=True):
        if isinstance(node, ast.AnnAssign) and (name := ast.unparse(node.target)).islower():
            annotation = f"`{ast.unparse(node.annotation).replace(' | ', ' or ')}`"
            yield (
                name,
                _summarize_docstring(
                    following.value.value if isinstance(following, ast.Expr) else annotation
                ),
            )
        elif isinstance(node, ast.FunctionDef) and not node.name.startswith("_") and ast.get_docstring(node):
            yield _format_signature(node), _summarize_docstring(ast.get_docstring(node))


def generate_lines() -> Iterator[str]:
    """Yield the lines of the page."""
    yield INTRODUCTION
    for module, names in PUBLIC_NAMES.items():
        tree = ast.parse((PACKAGE_DIRECTORY / f"{module.replace('.', '/')}.py").read_text("utf-8"))
        definitions = {getattr(node, "name", ""): node for node in tree.body}
        for definition in (definitions[name] for name in names):
            is_class = isinstance(definition, ast.ClassDef)
            yield f"## `{module}.{definition.name if is_class else _format_signature(definition)}`\n"
            yield _summarize_docstring(ast.get_docstring(definition)) + "\n"
            if is_class and (members := list(_list_members(definition))):
                yield "| Member | Meaning |\n|---|---|"
                yield from (f"| `{name}` | {summary} |" for name, summary in members)
                yield ""


if __name__ == "__main__":
    PAGE.write_text("\n".join(generate_lines()), "utf-8")
