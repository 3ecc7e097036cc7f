"""A MkDocs hook that gives the site the repository's layout.

The README is then the home page, and a relative link works both on a Git host and in the site.
"""

import re
from pathlib import Path

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
REPORT = "reports/cpu/report.md"
PAGES = "README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*.md", REPORT


def linked_files(page):
    """The files that a page shows or links to. MkDocs reports those that do not exist."""
    targets = re.findall(r'(?:\]\(|src=")([^)#"]+)', page.read_text(encoding="utf-8"))
    paths = ((page.parent / target).resolve() for target in targets)
    return [path for path in paths if path.is_file()]


def on_files(files, config):
    pages = [page for pattern in PAGES for page in ROOT.glob(pattern)]
    linked = [path for page in pages for path in linked_files(page)]
    paths = sorted({*pages, *linked, ROOT / "docs" / "site.css"})
    ours = [File(str(path.relative_to(ROOT)), str(ROOT), config.site_dir, False) for path in paths]
    of_theme = [file for file in files if file.src_dir != config.docs_dir]
    return Files([*of_theme, *ours])


def on_page_markdown(markdown, page, config, files):
    if page.file.src_uri == REPORT:  # or its hundred tables would lead every search
        page.meta["search"] = {"exclude": True}
