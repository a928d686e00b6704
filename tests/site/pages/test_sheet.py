import html
import re
import shlex
from pathlib import Path

from sites import all_shown, saved_site, site

from puelvis.site.pages import sheet

TABLE = site()[0]
PEOPLE = TABLE["photo"][TABLE["kind"] == "person"].tolist()


def sections(path):
    parts = re.findall(r"<section><h2>(.*?)</h2>(.*?)</section>", Path(path).read_text(), re.S)
    return {title: set(re.findall(r"p\d{5}", part)) for title, part in parts}


def test_a_sheet_is_true_beside_a_second_rule_and_after_its_own_undo(cli):
    model = saved_site()
    assert cli("avoid", model, *PEOPLE[:10], "--name", "people").status == 0
    before = all_shown(model)
    examples = [p for p in TABLE["photo"][TABLE["item"] == "i0"] if p in before][:10]
    made = cli("avoid", model, *examples, "--name", "first dish", "--json").json
    parts, after = sections(made["sheet"]), all_shown(model)
    assert parts.pop("The examples") == set(examples)
    assert len(nearly := parts.pop("Shown, but only just")) == 24 and nearly <= after
    assert parts and set().union(*parts.values()) <= before - after

    undo = re.search(r'id="undo">(.*?)<', Path(made["sheet"]).read_text())[1]
    assert cli(*shlex.split(html.unescape(undo))[1:]).status == 0
    page = Path(made["sheet"]).read_text()
    assert all_shown(model) == before and "was lifted" in page and "hides" not in page
    assert "the rule hides" in Path("avoid-people.html").read_text()


def test_a_soft_rules_sheet_does_not_say_that_it_hides(cli):
    assert cli("avoid", saved_site(), *PEOPLE[:10], "--name", "people", "--soft").status == 0
    assert "Put last, but only just" in sections("avoid-people.html")
    assert "the rule hides" not in Path("avoid-people.html").read_text()


def test_each_name_has_a_sheet_of_its_own(cli):
    model, names = saved_site(), ["🍰", "🍺", "люди", "a b", "a/b", "?", "!", "a/b", "🍰" * 90]
    paths = [
        cli("avoid", model, PEOPLE[0], "--name", name, "--json").json["sheet"] for name in names
    ]
    assert len(set(paths)) == len(set(names)) and paths[2] == "avoid-люди.html"
    for name, path in zip(names, paths, strict=True):
        assert f": {name}</title>" in Path(path).read_text()


def test_a_sheet_that_cannot_be_written_never_leaves_the_rule_in_doubt(cli, monkeypatch):
    model, command = saved_site(), [*PEOPLE[:10], "--name", "people"]
    Path("file").touch()
    assert cli("avoid", model, *command, "--out", "file/s.html").refused("Nothing was changed")
    assert PEOPLE[0] in all_shown(model)

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(sheet, "write_text", full_disk)
    ran = cli("avoid", model, *command)
    assert (ran.status, "is in force" in ran.err, PEOPLE[0] in all_shown(model)) == (0, True, False)


def test_each_model_has_a_sheet_of_its_own(cli):
    def teach(model):
        return Path(cli("avoid", model, PEOPLE[0], "--name", "x", "--json").json["sheet"])

    first, second = teach(saved_site("a")), teach(saved_site("b"))
    assert first != second and (teach("b"), teach("a")) == (second, first)
    assert cli("avoid", "b", "--name", "x", "--undo").status == 0
    assert "the rule hides" in first.read_text() and "was lifted" in second.read_text()
