import numpy as np
import pytest
import torch
from scipy.stats import entropy, pearsonr

from napari_dlbr import Grid, Volume
from napari_dlbr.backend.devices import CPU
from napari_dlbr.core.template import Landmarks
from napari_dlbr.fitting.percentiles import percentile_range
from napari_dlbr.stages.assess.metrics import Scorer

GRID = Grid((12, 30, 20), (3, 1, 2), (5, -4, 9))
POINTS = np.array([(20, 10, 30), (6, -3, 10), (900, 0, 0)], float)
RADII = (10, 8, 13)


@pytest.fixture
def scorer():
    image = np.random.default_rng(0).random(GRID.shape)
    marks = Landmarks(("inside", "at the edge", "outside"), POINTS, ("a",) * 3, radii=RADII)
    return Scorer.of(Volume(image, GRID), marks, CPU)


def nmi(a, b):
    joint = np.histogram2d(a.ravel(), b.ravel(), 64, [(0, 1), (0, 1)])[0]
    marginals = entropy(joint.sum(0)) + entropy(joint.sum(1))
    return 2 * (marginals - entropy(joint.ravel())) / marginals


def test_nmi_and_mse_agree_with_scikit_learn(scorer):
    theirs = pytest.importorskip("sklearn.metrics", reason="scikit-learn is not installed")
    fixed = scorer.fixed.numpy()
    moved = (fixed**2 * np.random.default_rng(2).uniform(0.8, 1, GRID.shape)).astype(np.float32)
    metrics, marks = scorer.score(torch.from_numpy(moved), 0)
    inside = (((GRID.points() - POINTS[0]) / RADII) ** 2).sum(-1) <= 1
    for ours, where in ((metrics.global_nmi, ...), (marks[0].local_nmi, inside)):
        bins = (np.minimum(x[where].ravel() * 64, 63).astype(int) for x in (fixed, moved))
        assert ours == pytest.approx(theirs.normalized_mutual_info_score(*bins))
    squares = theirs.mean_squared_error(fixed[inside], moved[inside])
    assert marks[0].local_mse == pytest.approx(squares, rel=1e-4)


def test_identical_volumes_score_one(scorer):
    metrics, _ = scorer.score(scorer.fixed, 0)
    assert (metrics.local_nmi, metrics.global_nmi, metrics.ncc) == pytest.approx((1, 1, 1))
    assert metrics.local_mse == 0


def test_scores_follow_their_definitions(scorer):
    fixed = scorer.fixed.numpy()
    moved = (0.7 * fixed + 0.3 * np.random.default_rng(1).random(GRID.shape)).astype(np.float32)
    metrics, marks = scorer.score(torch.from_numpy(moved), 0)
    assert metrics.global_nmi == pytest.approx(nmi(fixed, moved))
    assert metrics.ncc == pytest.approx(pearsonr(fixed.ravel(), moved.ravel())[0], abs=1e-5)
    insides = [(((GRID.points() - point) / RADII) ** 2).sum(-1) <= 1 for point in POINTS[:2]]
    nmis = [nmi(fixed[inside], moved[inside]) for inside in insides]
    mses = [((fixed - moved)[inside] ** 2).mean() for inside in insides]
    assert [mark.local_nmi for mark in marks[:2]] == pytest.approx(nmis)
    assert [mark.local_mse for mark in marks[:2]] == pytest.approx(mses, rel=1e-4)
    assert marks[2].local_nmi is None
    assert metrics.local_nmi == pytest.approx(np.mean(nmis))
    counts = [inside.sum() for inside in insides]
    assert metrics.local_nmi_weighted == pytest.approx(np.average(nmis, weights=counts))


@pytest.mark.parametrize("count", [1, 2, 777, 30_000])
def test_percentiles_by_counting_are_numpys(count):
    values = np.random.default_rng(count).normal(90, 25, (1, 1, count)).clip(1).astype(np.uint8)
    counted, sorted_ = (
        percentile_range(Volume(values.astype(kind), Grid(values.shape, (1, 1, 1))))
        for kind in (np.uint8, np.uint16)
    )
    assert counted == pytest.approx(sorted_)
