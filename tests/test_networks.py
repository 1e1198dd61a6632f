import numpy as np
import pytest
import torch
from torch.nn.functional import conv3d

import napari_dlbr as dlbr
from napari_dlbr.backend.devices import CPU
from napari_dlbr.backend.filters import blur
from napari_dlbr.backend.image import Image
from napari_dlbr.backend.jacobian import cell_determinants
from napari_dlbr.core.methods import NETWORK_NAMES, PAPER_GRID
from napari_dlbr.core.progress import silent
from napari_dlbr.io.weights import load_weights, shipped_weights
from napari_dlbr.networks import losses
from napari_dlbr.networks.attention import WindowAttention
from napari_dlbr.networks.blocks import (
    Conv,
    conditioned,
    integrate,
    resized,
    start_conditioned,
    warp,
)
from napari_dlbr.networks.fourier_net import band_limited
from napari_dlbr.networks.mambamorph import scan
from napari_dlbr.networks.registry import build_network, network_class
from napari_dlbr.networks.weights import Weights
from napari_dlbr.stages.deform.learned import predict_field
from napari_dlbr.stages.deform.pairwise import fit_pair

PARAMETERS = {
    "dlbr": 244_323,
    "voxelmorph": 327_331,
    "transmorph": 46_771_251,
    "mambamorph": 7_305_459,
    "vit-v-net": 31_560_079,
    "fourier-net": 1_050_800,
    "lapirn": 923_748,
    "rdp": 8_922_444,
    "lh-morph-stand-in": 294_451,
}


def built(name="dlbr", **recipe):
    return build_network(dlbr.Recipe(network=name, **recipe))


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("name", "count"), PARAMETERS.items())
def test_a_network_has_its_published_number_of_parameters(name, count):
    with torch.device("meta"):
        assert sum(p.numel() for p in network_class(name)((160, 192, 224)).parameters()) == count


@pytest.mark.parametrize(("shape", "integration"), [((16, 104, 40), "on"), ((21, 50, 35), "off")])
def test_dlbr_in_pieces_has_the_values_and_gradients_of_the_plain_network(shape, integration):
    network, pair = built(integration=integration), torch.rand(2, *shape)
    torch.nn.init.normal_(network.final[-1].weight, std=0.02)

    def outcome(prediction):
        gradients = torch.autograd.grad(prediction.flow.square().mean(), network.parameters())
        return prediction.flow, *gradients

    plain = outcome(network_class("voxelmorph").forward(network, pair))
    assert plain[0].abs().max() > 0.1
    for piece_voxels in (None, 6000):
        for ours, theirs in zip(outcome(network(pair, piece_voxels)), plain, strict=True):
            assert (ours - theirs).abs().max() < 1e-3 * theirs.abs().max()


@torch.no_grad()
def test_dlbr_leaves_out_empty_space_and_changes_nothing_in_the_tissue():
    network, pair = built(), torch.rand(2, 16, 160, 96)
    torch.nn.init.normal_(network.final[-1].weight, std=0.02)
    tissue = np.s_[4:10, 30:50, 20:44]
    pair[1] = 0
    pair[1][tissue] = 0.5
    whole, quick = (network.train(mode)(pair, 30_000).flow for mode in (True, False))
    inside = (slice(None), *(slice(each.start // 2, each.stop // 2) for each in tissue))
    torch.testing.assert_close(quick[inside], whole[inside], atol=1e-4, rtol=1e-3)
    assert quick[:, :, -8:].abs().max() < 0.05 * whole[:, :, -8:].abs().max()


@torch.no_grad()
@pytest.mark.parametrize(("start", "gap"), [(True, 0.05), (False, 0.1)])
def test_the_whole_network_goes_on_from_its_sketch(start, gap):
    network, pair = built(), blur(torch.rand(2, 48, 48, 48), 5.0)
    network.start_coarse_training() if start else network.initialise_fine_layers()
    inner = (slice(None), *[slice(6, -6)] * 3)
    sketch, whole = network.coarse_forward(pair).flow[inner], network(pair).flow[inner]
    assert (sketch - whole).abs().mean() < gap * sketch.abs().mean()


def test_a_sketch_trains_every_channel_of_every_layer():
    network = built()
    network.initialise_fine_layers()
    network.coarse_forward(torch.rand(2, 16, 16, 16)).flow.square().sum().backward()
    for name, parameter in network.named_parameters():
        assert parameter.grad.reshape(len(parameter), -1).any(dim=1).all(), name


def test_the_field_of_a_rough_velocity_is_unfolded():
    network, recipe = built().eval(), dlbr.Recipe()
    torch.nn.init.normal_(network.final[-1].weight, std=0.2)
    grid = dlbr.Grid((16, 32, 24), (2, 1, 1))
    pair = [dlbr.Volume(torch.rand(grid.shape).numpy(), grid) for _ in range(2)]
    raw = predict_field(network, *(Image.of_volume(each, CPU) for each in pair))
    assert cell_determinants(raw)[0].min() < 0
    field = fit_pair("dlbr", *pair, Weights(network, recipe, {}), CPU, silent).field
    assert cell_determinants(Image.of_field(field, CPU))[0].min() > 0


@torch.no_grad()
def test_the_default_networks_sketch_lacks_only_its_last_pass():
    network, pair = built("default"), blur(torch.rand(2, 16, 24, 16), 2.0)
    network.initialise_fine_layers()
    assert torch.equal(network.coarse_forward(pair).field, network(pair).coarse_fields[-1])
    assert torch.equal(network.passes["1"].head.weight, network.passes["2"].head.weight)


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", NETWORK_NAMES)
@torch.no_grad()
def test_an_untrained_network_takes_any_size_and_barely_moves(name, precision):
    heavy = name in ("vit-v-net", "transmorph", "mambamorph", "rdp")
    if (
        precision == torch.bfloat16
        and heavy
        and not torch.cpu.get_capabilities().get("avx512_bf16")
    ):
        pytest.skip("emulated bfloat16 takes too long for this network")
    with torch.autocast("cpu", torch.bfloat16, enabled=precision == torch.bfloat16):
        prediction = built(name)(torch.rand(2, 13, 22, 17))
    field = prediction.field
    assert field.shape == (3, *(-(-n // prediction.stride) for n in (13, 22, 17)))
    assert field.dtype == torch.float32 and field.abs().max() < 0.5


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORK_NAMES)
def test_a_network_learns_a_known_warp_from_the_images_alone(name):
    shape = (16, 32, 24) if name in ("rdp", "lapirn") else (32, 32, 64)
    moving = blur(torch.randn(1, *shape), 2.0)
    moving = (moving / moving.std()).sigmoid()
    truth = blur(torch.randn(3, *shape), 12.0)
    truth *= 1.5 / truth.norm(dim=0).mean()
    pair, network = torch.cat([moving, warp(moving, truth)]), built(name, grid=shape)
    optimiser = torch.optim.Adam(network.parameters(), 1e-4 if name == "rdp" else 1e-3)
    for _ in range(600 if name == "fourier-net" else 100):
        prediction = network(pair)
        field = resized(prediction.field, shape)
        error = float((field.detach() - truth).norm(dim=0).mean())
        if error < 0.75:
            break
        mismatch = losses.squared_error(warp(moving, field), pair[1:]).mean()
        (mismatch + 0.01 * losses.diffusion(prediction.flow)).backward()
        optimiser.step()
        optimiser.zero_grad()
    assert error < 0.75


def test_the_scan_has_the_values_and_gradients_of_the_plain_loop():
    signal, step, write, read = (torch.randn(301, n) for n in (6, 6, 4, 4))
    inputs = [x.requires_grad_() for x in (signal, 3 * step.abs(), write, read, -torch.rand(6, 4))]
    inputs[1].data[::7] *= 100
    signal, step, write, read, decay = inputs
    state, outputs = 0, []
    for t in range(len(signal)):
        state = (step[t, :, None] * decay).exp() * state + torch.outer(
            step[t] * signal[t], write[t]
        )
        outputs.append(state @ read[t])
    results = [
        (y, *torch.autograd.grad(y.square().sum(), inputs))
        for y in (torch.stack(outputs), scan(*inputs))
    ]
    for plain, ours in zip(*results, strict=True):
        assert (plain - ours).abs().max() < 1e-5 * plain.abs().max()


@pytest.mark.parametrize(("shifted", "reached"), [(False, 4), (True, 2)])
@torch.no_grad()
def test_attention_stays_in_its_window_and_never_wraps_around(shifted, reached):
    attention, tokens = WindowAttention(8, 2, (4, 4, 4), shifted=shifted), torch.rand(8, 8, 7, 8)
    changed = tokens.clone()
    changed[0, 0, 0] += 1
    touched = (attention(tokens) - attention(changed)).abs().amax(dim=-1) > 1e-6
    assert touched.sum() == touched[:reached, :reached, :reached].sum() == reached**3


def test_a_conditioned_start_is_the_same_layer_on_the_conditioned_pair():
    conv, pair = Conv(2, 4), torch.rand(2, 6, 7, 8)
    wanted = conv(conditioned(pair))
    start_conditioned(conv)
    assert torch.allclose(conv(pair[None]), wanted, atol=1e-4)


def test_the_images_reach_the_bottom_of_an_untrained_fourier_net():
    encoder = torch.nn.Sequential(*built("fourier-net").encoder)
    first, second = (encoder(torch.rand(1, 2, 32, 32, 32)) for _ in range(2))
    assert (first - second).std() > 0.1


def test_fourier_nets_decoder_divides_a_constant_by_64():
    assert torch.allclose(band_limited(torch.full((3, 4, 8, 12), 64.0)), torch.ones(3, 16, 32, 48))


def test_lapirn_trains_one_level_after_another():
    network, pair = built("lapirn"), torch.rand(2, 16, 16, 16)
    seen = []
    for share_done in (0.1, 0.255, 0.4, 0.505, 0.9):
        network.zero_grad()
        prediction = network.training_forward(pair, share_done, None)
        prediction.field.sum().backward()
        trained = [
            n for n, level in enumerate(network.levels) if level.head.weight.grad is not None
        ]
        seen.append((prediction.stride, trained))
    assert seen == [(4, [0]), (2, [1]), (2, [0, 1]), (1, [2]), (1, [0, 1, 2])]


@pytest.mark.parametrize("dilation", [1, 4])
def test_the_convolution_by_planes_is_the_ordinary_one(dilation):
    conv, values = Conv(5, 7, dilation), torch.rand(1, 5, 6, 9, 8)
    expected = conv3d(values, conv.weight, conv.bias, padding=dilation, dilation=dilation)
    assert torch.allclose(conv(values), expected, atol=1e-5)


def test_a_constant_velocity_is_a_translation_in_array_order():
    velocity = torch.tensor([1.0, -2.0, 3.0]).view(3, 1, 1, 1).expand(3, 8, 9, 10)
    image = torch.rand(1, 8, 9, 10)
    moved = warp(image, integrate(velocity))
    assert torch.allclose(moved[0, 2, 5, 4], image[0, 3, 3, 7], atol=1e-4)


def test_local_correlation_ignores_gain_but_not_position():
    image = torch.rand(1, 12, 12, 12)
    assert losses.local_correlation(3 * image, image).mean() == pytest.approx(-1, abs=1e-3)
    assert losses.local_correlation(image.flip(1), image).mean() > -0.7


@pytest.mark.parametrize(("method", "grid"), [("default", None), ("dlbr", PAPER_GRID)])
def test_shipped_weights_carry_their_grid_and_scores(method, grid):
    weights = load_weights(shipped_weights(method))
    scores = weights.record["scores"]
    assert weights.recipe.grid == grid and weights.recipe.network == method
    assert scores["validation_error_um"] < scores["affine_error_um"]
    assert all(p.isfinite().all() for p in weights.network.parameters())
