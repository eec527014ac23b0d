"""MkDocs hooks that bring the README and the examples into the site."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]


def on_files(files, config):
    examples = [path for path in ROOT.glob("examples/**/*.*") if path.suffix != ".pyc"]
    places = {path.relative_to(ROOT).as_posix(): path for path in [*examples, ROOT / "LICENSE"]}
    for place, path in (places | {"index.md": ROOT / "README.md"}).items():
        files.append(File.generated(config, place, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown, **_):
    """Links are written for the repository, whose `docs/` is the site's root."""
    markdown = re.sub(r"\]\(((?:\.\./)*)docs/", r"](\1", markdown)
    markdown = markdown.replace("](../examples/", "](examples/")
    return re.sub(r"^(```\w+) file=(\S+)", r"*\2*:\n\n\1", markdown, flags=re.MULTILINE)
