"""Write api.md, beside this file, from the docstrings."""

import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from gda.files import write_bytes

PACKAGES = (
    "",
    ".methods",
    ".graph",
    ".transforms",
    ".losses",
    ".nn",
    ".training",
    ".data",
    ".analysis",
    ".runs",
)
HEADER = "# API reference\n\nMade from the docstrings by `python docs/generate_api.py`."


def build_reference() -> str:
    parts = [HEADER, " · ".join(f"[gda{name}](#gda{name[1:]})" for name in PACKAGES)]
    for package in (importlib.import_module(f"gda{name}") for name in PACKAGES):
        parts += [f"## {package.__name__}", convert_docstring(package.__doc__)]
        for name in package.__all__:
            parts += format_entries(name, getattr(package, name), "###")
    return "\n\n".join(filter(None, parts)) + "\n"


def format_entries(name: str, value: Any, level: str) -> Iterator[str]:
    """A function, or a class followed by the public methods that it documents itself."""
    if not (inspect.isfunction(value) or inspect.ismethod(value) or inspect.isclass(value)):
        return
    if not value.__module__.startswith("gda."):
        return
    yield from (f"{level} {name}", format_signature(name, value), convert_docstring(value.__doc__))
    # A base class that its package does not export is documented with its subclass.
    bases = [base for base in getattr(value, "__bases__", ()) if base.__name__ == "Predictor"]
    for member in chain(*map(vars, [value, *bases])) if inspect.isclass(value) else ():
        if not member.startswith("_") and (method := getattr(value, member)).__doc__:
            yield from format_entries(f"{name}.{member}", method, "####")


def format_signature(name: str, value: Any) -> str:
    if inspect.isclass(value) and not inspect.isfunction(value.__init__):
        return ""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(value).parameters.values()
        if parameter.name != "self" and not parameter.name.startswith("_")
    ]
    # A default that is code is shown by its bare name, without its module or address.
    code = r"<(?:class '|function )?(?:\w+\.)*(\w+)[^>]*>"
    text = str(inspect.Signature(parameters)).replace("<factory>", "...")
    text = name + re.sub(code, r"\1", text)
    return f"```text\n{textwrap.fill(text, 100, subsequent_indent='    ')}\n```"


def convert_docstring(docstring: str | None) -> str:
    """Google-style sections as lists and code, and Sphinx markup as code spans."""
    text = re.sub(r":\w+:`(?:~(?:\w+\.)*)?([^`]+)`", r"`\1`", inspect.cleandoc(docstring or ""))
    text = re.sub(r"`([^`<]+?)\s+<(\S+)>`_+", r"[\1](\2)", text)
    paragraphs = []
    for paragraph in text.replace("``", "`").split("\n\n"):
        title, _, indented = paragraph.partition(":\n")
        body = textwrap.dedent(indented)
        if title == "Example":
            paragraph = f"```pycon\n{body}\n```"
        elif title in ("Args", "Attributes", "Raises"):
            paragraph = f"{title}:\n\n" + re.sub(r"(?m)^(\**\w+):", r"- `\1`:", body)
        elif title in ("Returns", "Yields"):
            paragraph = f"{title}: {body}"
        paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


if __name__ == "__main__":
    write_bytes(Path(__file__).with_name("api.md"), build_reference().encode())
