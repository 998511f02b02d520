import re
from dataclasses import fields

import dv_spark
from dv_spark.options import Settings
from dv_spark.storage.keys.table import as_markdown
from tests.support.environment import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_settings_table_matches_the_declarations():
    lines = (ROOT / "docs" / "settings.md").read_text().splitlines()
    assert [line for line in lines if line.startswith("| `spark.dv.")] == [
        "| `{key}` | `{default}` | {help} |".format(**setting.metadata)
        for setting in fields(Settings)
    ]


def test_the_page_of_keys_is_made_from_their_table():
    assert (ROOT / "docs" / "keys.md").read_text() == as_markdown()


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def exists(path, anchor):
    if not (anchor and path.exists()):
        return path.exists()
    headings = re.findall(r"^#+ (.*)", prose_of(path), re.M)
    return anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_every_link_leads_to_a_page_and_a_heading():
    links = [
        (page, path, anchor)
        for page in PAGES
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page))
    ]
    broken = [
        f"{page.name}: {path}#{anchor}"
        for page, path, anchor in links
        if not exists(page.parent / path if path else page, anchor)
    ]
    assert links and not broken


def test_every_page_that_the_code_names_exists():
    folders = (".ci", "benchmarks", "conf", "docs", "dv_spark", "jobs", "scripts", "tests")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*") if file.is_file()]
    named = {
        name
        for file in files
        if "__pycache__" not in file.parts
        for name in re.findall(r"\b(docs/[\w-]+\.md)#?([\w-]*)", file.read_text("latin-1"))
    }
    assert named and not [name for name in named if not exists(ROOT / name[0], name[1])]


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", PAGES[0].read_text(), re.M)
    assert sorted(listed) == [page.name for page in PAGES[1:]]


def test_every_public_name_is_in_the_manual():
    text = "".join(page.read_text() for page in PAGES if page.stem in ("functions", "errors"))
    assert not [name for name in dv_spark.__all__ if f"`{name}`" not in text]
