import re
from urllib.parse import unquote

from bs4 import BeautifulSoup

from rlbook_tools.cli import main
from rlbook_tools.site.render import from_markdown


def test_every_link_picture_and_formula_of_the_site(site):
    pages = {path: BeautifulSoup(path.read_text("utf-8"), "html.parser") for path in site.rglob("*.html")}
    anchors = {path: {tag["id"] for tag in page.select("[id]")} for path, page in pages.items()}
    faults = []
    for path, page in pages.items():
        for tag in page.select("[href], [src]"):
            file, _, anchor = unquote(target := tag.get("href") or tag["src"]).partition("#")
            place = (path.parent / file).resolve() if file else path
            outside = (tag.name == "a" and file.startswith(("https://", "http://"))) or file.startswith("data:")
            if not outside and not (place.is_file() and (not anchor or anchor in anchors[place])):
                faults.append((path.name, target))
        faults += [(path.name, tag) for tag in page.select("img") if not tag.get("alt")]
        for tag in page.select("pre, code"):
            tag.decompose()
        faults += [(path.name, raw) for raw in re.findall(r".{0,20}[\\$].{0,20}", page.main.get_text())]
    assert not faults and len(pages) > 27 and not list(site.rglob("transfer*"))


def test_maths_in_tables_and_folded_answers():
    body = from_markdown("| a |\n|---|\n| $x_1$ |\n\n<details>\n\n$$\\frac12$$\n\n</details>\n\n`$5`").body
    assert "<msub>" in body and "<mfrac>" in body and "<code>$5</code>" in body


def test_another_folder_is_not_written_into(tmp_path, capsys):
    (tmp_path / "index.html").write_text("mine")
    assert main(["site", "--out", str(tmp_path)]) == 1 and "Give a new folder" in capsys.readouterr().err
