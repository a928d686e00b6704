"""The command line is made from the public functions, and a file can give their keywords."""

import inspect
from pathlib import Path

import pytest

import puelvis
from puelvis.cli.main import COMMANDS, flags_of

NAMES = [name for listed in COMMANDS.values() for name in listed]


def test_every_public_function_is_a_command():
    functions = {name for name in puelvis.__all__ if inspect.isfunction(getattr(puelvis, name))}
    assert functions == set(NAMES)


def test_the_overview_has_every_command_with_its_summary(cli):
    words = cli("--help").out.replace("│", " ").split()
    for name in NAMES:
        summary = inspect.getdoc(getattr(puelvis, name)).replace("`", "").split()[:3]
        assert " ".join([name.rstrip("_").replace("_", "-"), *summary]) in " ".join(words)
    assert cli("--version").out.strip() == puelvis.__version__


@pytest.mark.parametrize("name", NAMES)
def test_every_flag_has_help(cli, name):
    assert all(flag.annotation.__metadata__[0].help for flag in flags_of(getattr(puelvis, name)))
    ran = cli(name.rstrip("_").replace("_", "-"), "--help")
    assert ran.status == 0
    assert [
        line for line in ran.out.splitlines() if "<bool>" in line and "--help" not in line
    ] == []


def test_a_file_gives_any_keyword_and_flags_override_it(cli, city_folder):
    Path("run.toml").write_text(
        f"dataset = '{city_folder}'\nmodel = 'elvis'\ntrack = false\nall-data = true\n"
        "epochs = 1\ndim = 8\nout = 'stored'\n"
    )
    found = cli("train", "--config", "run.toml", "--dim", 4, "--json").json
    assert (found["run_id"], found["metrics"], found["saved"]) == (None, None, "stored")
    assert (found["epochs"], found["settings"]["dim"]) == (1, 4)
    assert puelvis.train(city_folder, config="run.toml").settings["dim"] == 8


@pytest.mark.parametrize(
    ("line", "words"),
    [("seeds = 'five'", ["seeds", "integer"]), ("sedes = 5", ["Did you mean 'seeds'"])],
)
def test_a_wrong_line_of_the_file_is_named(cli, line, words):
    Path("study.toml").write_text(line)
    assert cli("benchmark", "--config", "study.toml").refused("study.toml", *words)


def test_a_missing_dataset_is_named(cli):
    assert cli("train").refused("dataset")
