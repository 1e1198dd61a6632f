"""Comparisons of cohorts with known differences, their statistics, and their figures."""

import csv
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from known_cohorts import RAW_GRID, REGIONS, known_batch, known_stack, save_known
from PIL import Image
from scipy import stats
from scipy.ndimage import binary_erosion

import napari_dlbr as dlbr
from napari_dlbr.analysis.statistics import Permutations, ratios
from napari_dlbr.analysis.wording import finding_sentence, methods_paragraph

SIX = np.arange(12) >= 6
DOUBLED = {"factors": {"front L": 2}}


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    return known_batch(tmp_path_factory.mktemp("study"), {"control": {}, "mutant": DOUBLED}, 6)


def compare(batch, out=None, **options):
    return dlbr.compare([batch], out, dlbr.CompareOptions(**options), labels=REGIONS)


def found(comparison):
    return {(f.group, f.quantity, f.region.key): f.ratio for f in comparison.findings}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


def test_a_doubled_region_is_found_and_no_other(run, batch, tmp_path):
    out = tmp_path / "out"
    status, said, _ = run(
        "compare", batch, "--out", out, "--regions", batch.parent / "regions.nrrd"
    )
    assert status == 0 and said.startswith("In left front cube (front L), GFP is ")
    assert "no other region differs" in said and "not normalised" in said
    with (out / "regions.csv").open(encoding="utf-8") as file:
        first, *others = csv.DictReader(file)
    assert first["region"] == "front L" and float(first["ratio"]) == pytest.approx(2, rel=0.04)
    assert float(first["ratio_low"]) < 2 < float(first["ratio_high"])
    assert float(first["p"]) < float(first["p_adjusted"]) == pytest.approx(2 / 924)
    assert [float(row["p_adjusted"]) for row in others] == [1, 1, 1]

    voxels = dlbr.read_stack(out / "images" / "significant-mutant.ome.tif")
    labels = REGIONS.on(voxels.grid)
    assert (voxels.data[0][binary_erosion(labels == 11)] == 1).mean() > 0.9
    assert voxels.data[0][labels == 22].mean() < 0.02

    page = Page(out / "report.html")
    assert said.splitlines()[0] in page.texts
    assert (out / "methods.txt").read_text(encoding="utf-8").strip() in page.texts
    dots = [each["d"].count("M") for _, each in page.tags if each.get("class") == "dots"]
    assert dots == [6] * (4 * 2 * 2)
    links = [each["href"] for tag, each in page.tags if tag == "a" and each["href"][0] != "#"]
    assert len(links) == 12 and all((out / link).exists() for link in links)

    # The two panels are equally bright where the brains are, and not where one has twice as much.
    picture = np.asarray(Image.open(out / "panels" / "means.png").convert("L"), float)
    row = picture[round(0.33 * len(picture))]
    control, mutant = (
        row[(np.array([0.37, 0.6]) * len(row) / 2 + x).astype(int)] for x in (0, len(row) / 2)
    )
    assert mutant / control == pytest.approx([1, 2], rel=0.08)


def test_the_margin_keeps_a_bright_region_from_spilling_into_its_neighbours(tmp_path):
    groups = {"a": {"blur": 0.9}, "b": {"blur": 0.9, "factors": {"front L": 5}}}
    batch = known_batch(tmp_path, groups, 5)
    with_rims = found(compare(batch, margin=0))
    assert ("b", "intensity", "back L") in with_rims
    assert with_rims["b", "intensity", "front L"] < 4.7
    assert found(compare(batch)) == {("b", "intensity", "front L"): pytest.approx(5, rel=0.05)}
    assert not compare(batch, smallest_change=500).findings


def test_the_control_and_joined_sides_can_be_chosen(batch):
    turned = found(compare(batch, control="Mutant", join_sides=True))
    assert turned == {("control", "intensity", "front"): pytest.approx(50 / 70, rel=0.05)}


@pytest.mark.parametrize(("divisor", "said"), [("reference", "nc82"), ("back R", "GFP in back R")])
def test_normalising_takes_out_the_gain(tmp_path, divisor, said):
    batch = known_batch(tmp_path, {"a": {}, "b": DOUBLED | {"gain": 1.5}}, 4)
    comparison = compare(batch, normalise_to=divisor)
    assert found(comparison) == {("b", "intensity", "front L"): pytest.approx(2, rel=0.05)}
    assert said in finding_sentence(comparison) and said in methods_paragraph(comparison)
    means = [mean.data[0, 10, 28, 11] for mean in comparison.means.values()]
    assert means[1] == pytest.approx(means[0], rel=0.05)


def test_volumes_are_compared_and_each_group_with_the_control(tmp_path):
    groups = {"a": {}, "b": {"size": 1.2}, "c": {}}
    comparison = compare(known_batch(tmp_path, groups, 6))
    wanted = {("b", "volume", region.key): 1.2**3 for region in REGIONS.painted}
    assert found(comparison) == pytest.approx(wanted, rel=0.08)
    assert comparison.findings[0].p_adjusted == pytest.approx(2 * 2 / 924)
    assert finding_sentence(comparison).startswith("The volume of ")


def test_small_groups_get_a_warning_and_names_stay_text(tmp_path, caplog):
    names = "<img src=x> $a_{$", "=cmd|' &amp;"
    cut = RAW_GRID.cropped((0, 0, 0), (26, 28, 44))
    for seed in range(6):
        stack = known_stack(seed, **({"grid": cut} if seed in (1, 3) else {}))
        save_known(tmp_path, "any", f"brain-{seed}", *stack)
    lines = [f"brain-{seed},{names[seed % 2]}" for seed in range(6)]
    (sheet := tmp_path / "sheet.csv").write_text("\n".join(["file,group", *lines]))
    dlbr.review_result(tmp_path / "batch" / "brain-0", "rejected", "<b>torn")
    out = tmp_path / "out"
    comparison = compare(tmp_path / "batch", out, groups=sheet)
    assert "too small for any test to succeed" in caplog.text and "takes 4" in caplog.text
    assert finding_sentence(comparison).startswith("The groups are too small")

    page = Page(out / "report.html")
    assert "rejected: <b>torn" in page.texts and all(name in "".join(page.texts) for name in names)
    assert all(each["src"].startswith("data:") for tag, each in page.tags if tag == "img")
    words = list(ElementTree.parse(out / "panels" / "means.svg").getroot().itertext())
    assert f"{names[0]} (n = 2)" in words and "GFP (grey value above background)" in words
    with (out / "regions.csv").open(encoding="utf-8") as file:
        rows = {row["region"]: row for row in csv.DictReader(file)}
    assert rows["front L"]["group"] == f"'{names[1]}"
    assert (rows["back L"]["ratio"], rows["back L"]["note"]) == ("", "imaged in too few brains")


def test_adjusted_p_values_are_those_of_scipys_permutation_test():
    logs = np.random.default_rng(0).normal(size=(9, 5))
    in_group = np.arange(9) % 2 == 1
    logs[in_group, 0] += 3
    logs -= logs.mean(axis=0)

    def welch(first, second):
        test = stats.ttest_ind(logs[first], logs[second], equal_var=False)
        change = logs[first].mean(axis=0) - logs[second].mean(axis=0)
        errors = change / test.statistic
        return np.abs(change) / np.maximum(errors, np.median(errors))

    rows = np.flatnonzero(in_group), np.flatnonzero(~in_group)
    null = stats.permutation_test(rows, lambda a, b: welch(a, b).max()).null_distribution
    permutations = Permutations(in_group)
    (adjusted,) = permutations.adjusted([permutations.family(logs, [logs[:, :2], logs[:, 2:]])], 0)
    assert adjusted == pytest.approx((null >= welch(*rows)[:, None] - 1e-9).mean(axis=1))
    assert ratios(logs, in_group).ratio[0] == pytest.approx(
        stats.gmean(np.exp(logs[in_group, 0])) / stats.gmean(np.exp(logs[~in_group, 0]))
    )


def test_with_no_difference_about_one_cohort_in_twenty_has_a_finding():
    """Heavy tails, a gain that a brain's regions share, gaps, and two families of tests."""
    rng, permutations, findings = np.random.default_rng(0), Permutations(SIX), 0
    for _ in range(400):
        logs = 0.2 * rng.standard_t(3, (2, 12, 40)) + rng.normal(0, 0.2, (2, 12, 1))
        logs[rng.random(logs.shape) < 0.05] = np.nan
        adjusted = permutations.adjusted([permutations.family(each) for each in logs], 0)
        findings += (np.array(adjusted) < 0.05).any()
    assert 0.02 <= findings / 400 <= 0.075


def test_two_lines_overlap_where_both_are_bright(run, tmp_path):
    lines = {
        "a": {"factors": {"front L": 5, "back L": 7}},
        "b": {"factors": {"back L": 7, "back R": 4}},
    }
    batch, out = known_batch(tmp_path, lines, 2), tmp_path / "out"
    status, said, _ = run("overlap", batch, "--out", out, "--regions", tmp_path / "regions.nrrd")
    assert status == 0 and said.splitlines()[1].startswith("  back L")
    with (out / "overlap.csv").open(encoding="utf-8") as file:
        dice = {row["region"]: float(row["dice"] or 0) for row in csv.DictReader(file)}
    assert dice["back L"] > 0.9 and dice["whole brain"] == pytest.approx(0.5, abs=0.07)
    assert max(dice["front L"], dice["back R"], dice["front R"]) < 0.15

    options = dlbr.OverlapOptions(first_threshold=150, second_threshold=150)
    two = dlbr.overlap([batch / "brain-01", batch / "brain-02"], None, options, labels=REGIONS)
    assert two.rows[0].dice > 0.9
    with pytest.raises(dlbr.UsageError, match="brain-01 is in both lines"):
        dlbr.overlap([batch], None, dlbr.OverlapOptions(lines="a,brain-01"), labels=REGIONS)


def test_brains_are_ranked_by_likeness_whatever_their_gain(run, tmp_path):
    for seed, (name, factors, gain) in enumerate(
        [
            ("other", {"back R": 4}, 1),
            ("half", {"front L": 5, "back R": 4}, 1),
            ("same", {"front L": 5}, 0.3),
        ]
    ):
        save_known(tmp_path, "a", name, *known_stack(seed, factors=factors, gain=gain))
    pattern = save_known(tmp_path, "b", "own", *known_stack(3, factors={"front L": 5}), batch="one")
    drawn = dlbr.Volume((REGIONS.labels.data == 11).astype(np.uint8), REGIONS.labels.grid)
    dlbr.write_volume(drawn, tmp_path / "drawn.tif")
    for source in (pattern, tmp_path / "drawn.tif", pattern / "registered.ome.tif"):
        rows = dlbr.rank(source, [tmp_path / "batch"]).rows
        assert [row.result for row in rows] == ["same", "half", "other"]
    assert rows[0].correlation > 0.98
    assert run("rank", pattern, tmp_path / "batch", "--out", tmp_path / "ranks.csv")[1].startswith(
        "1. same"
    )


def test_projections_share_one_linear_scale_and_show_it(run, tmp_path):
    for name, level in (("dim", 100), ("bright", 230)):
        data = np.zeros((4, 30, 30), np.uint8)
        data[2, 5:25, 5:25] = level
        dlbr.write_volume(
            dlbr.Volume(data, dlbr.Grid(data.shape, (2, 1, 1))), tmp_path / f"{name}.tif"
        )
    stacks = tmp_path / "dim.tif", tmp_path / "bright.tif"

    def middles(name, sources, *options):
        assert run("project", *sources, tmp_path / name, *options)[0] == 0
        picture = np.asarray(Image.open(tmp_path / name).convert("RGB"), int)
        return picture[len(picture) // 3, [picture.shape[1] // 4, 3 * picture.shape[1] // 4]]

    assert middles("both.png", stacks) == pytest.approx(
        np.outer([255 / 2.3, 255], [1] * 3), abs=1.5
    )
    assert middles("one.png", stacks[:1], "--intensity-range", 0, 200) == pytest.approx(
        127, abs=1.5
    )
    assert np.ptp(middles("depth.png", stacks, "--depth")[1]) > 100
    run("project", *stacks, tmp_path / "both.svg")
    words = set(ElementTree.parse(tmp_path / "both.svg").getroot().itertext())
    assert {"0", "230", "5 µm", "dim.tif"} <= words
