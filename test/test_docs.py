import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_generated_files_are_up_to_date():
    for path, expected_text in runpy.run_path(str(ROOT / "docs/update_reference.py"))["generate_file_texts"]().items():
        assert path.read_text() == expected_text, "run docs/update_reference.py"


def test_relative_link_targets_exist():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "models/README.md"]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
