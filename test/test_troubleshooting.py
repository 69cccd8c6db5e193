"""Every message that docs/troubleshooting.md quotes must occur in a string literal of the package."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PLACEHOLDER = "\0"


def read_quoted_messages():
    """Return the code spans in the first column of the table under "Messages"."""
    section = (ROOT / "docs/troubleshooting.md").read_text().split("## Messages\n")[1].split("\n## ")[0]
    first_cells = [line.split("|")[1] for line in section.splitlines() if line.startswith("|")]
    return [message for cell in first_cells for message in re.findall("`([^`]+)`", cell)]


def extract_string_literals(source):
    """Return the strings in `source` except docstrings, with PLACEHOLDER for each f-string value."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    literals = []
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            parts = [part.value if isinstance(part, ast.Constant) else PLACEHOLDER for part in node.values]
            literals.append("".join(parts))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
            literals.append(node.value)
    return literals


def is_in_literals(message, literals):
    """Whether one of `literals` contains `message`, in which "..." matches any non-empty text."""
    pattern = re.compile(".+".join(map(re.escape, message.split("..."))))
    return any(map(pattern.search, literals))


@pytest.fixture(scope="module")
def package_literals():
    paths = (ROOT / "underwater_depth_restore").rglob("*.py")
    return [literal for path in paths for literal in extract_string_literals(path.read_text())]


def test_every_quoted_message_occurs_in_the_source(package_literals):
    messages = read_quoted_messages()
    assert len(messages) >= 20
    assert [message for message in messages if not is_in_literals(message, package_literals)] == []


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('print(f"topic {name} is " "empty")', True),
        ('print(f"topic {name} is full")', False),
        ('"""topic /image is empty"""', False),
        ("# topic /image is empty", False),
    ],
)
def test_message_matches_literals_but_not_docstrings_or_comments(source, expected):
    assert is_in_literals("topic ... is empty", extract_string_literals(source)) == expected
