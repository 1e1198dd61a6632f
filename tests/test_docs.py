"""The manual's examples, as they are printed."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile

import napari_dlbr as dlbr
from napari_dlbr.cli.flags import options_from
from napari_dlbr.cli.parser import build_parser
from napari_dlbr.core.options.base import Options
from napari_dlbr.io.templates import larvalign

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("dlbr ")]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, template_folder, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(larvalign, "fetch_larvalign", lambda _: template_folder)


def test_every_command_is_a_valid_call():
    calls = [call for page in PAGES for call in commands(page)]
    assert len(calls) > 20
    for call in calls:
        parsed = build_parser().parse_args(call)
        models = {"register": dlbr.Settings, "train": dlbr.Recipe, "benchmark": dlbr.Study}
        options_from(parsed, models.get(call[0], Options))


def test_the_page_on_batches(run, stack_file, specimen, template):
    Path("raw").mkdir()
    for name in ("raw/brain-1.tif", "raw/brain-2.tif", "somata.tif"):
        shutil.copy(stack_file, name)
    with Path("raw/brain-2.tif").open("ab") as file:  # or it would be the same brain
        file.write(b"2")
    point = template.landmarks.points[-1]
    header = ",".join(f"{side}_{axis}" for side in ("specimen", "template") for axis in "zyx")
    pair = [[*specimen.truth.to_specimen(point), *point]]
    np.savetxt("pairs.csv", pair, "%.2f", ",", header=header, comments="")
    for call in commands("batches.md"):
        assert run(*call)[0] == 0, call
    assert "rejected: torn lobe" in Path("cohort/cohort.csv").read_text(encoding="utf-8")


def test_the_page_on_the_api(capsys):
    exec(*blocks("api.md", "python"), {})
    assert capsys.readouterr().out.startswith("ok")
    assert Path("my result/report.json").exists()


def test_the_reference_is_up_to_date():
    wanted = runpy.run_path(str(ROOT / "scripts" / "make_reference.py"))["reference"]()
    found = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert found == wanted, "run scripts/make_reference.py"


def test_the_page_on_formats():
    sizes = {"axes": "ZYX"} | {f"PhysicalSize{axis}": 2 for axis in "ZYX"}
    with tifffile.TiffWriter("brains.ome.tif") as file:
        for value in (1, 2):
            file.write(np.full((5, 6, 7), value, np.uint8), metadata=sizes)
    exec(*blocks("formats.md", "python"), {})
    assert (dlbr.read_stack("brain 2.ome.tif").data == 2).all()


@pytest.mark.slow
def test_the_pages_on_training_and_studies(run, data_set, template_folder):
    """With two steps, a small grid and one stack to test on, in place of a night's work."""
    for name, source in (("stacks", data_set), ("new", data_set / "good")):
        shutil.copytree(source, name)
    Path("settings.toml").write_text(*blocks("training.md", "toml"))
    assert run("train", "stacks", "--out", "x", "--settings", "settings.toml", "--plan")[0] == 0
    studies = [call for call in commands("benchmark.md") if "new" in call]
    for call in commands("training.md") + studies:
        call = [word for word in call if word not in ("--preset", "fine")]
        small = ("--grid", 16, 48, 32) * (call[0] != "register" and "tuned" not in call)
        few = ("--steps", 2) * (call[0] in ("train", "ablate"))
        if "grids" not in call:
            assert run(*call, *small, *few, "--template", template_folder)[0] == 0, call


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https://)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
