"""MambaMorph (Guo et al. 2024): TransMorph with Mamba mixers (Gu and Dao 2023) for attention."""

from math import log

import torch
from torch import Tensor, nn
from torch.nn.functional import silu, softplus
from torch.utils.checkpoint import checkpoint

from napari_dlbr.networks.transmorph import WIDTH, TransMorph

_STATES = 16
_CPU_CHUNK, _GPU_CHUNK = 256, 16_384
"""Tokens to scan at a time. A CPU's fit its cache, and a GPU's need few launches."""


class MambaMorph(TransMorph):
    multiple, integrates = 16, True

    def make_stages(self) -> list[nn.Module]:
        return [nn.Sequential(nn.LayerNorm(n), Mixer(n)) for n in (WIDTH, 2 * WIDTH, 4 * WIDTH)]

    def embedded(self, pair: Tensor) -> Tensor:
        tokens = super().embedded(pair)
        rates = 10_000 ** -(torch.arange(16, device=pair.device) / 16)
        axes = [torch.arange(n, device=pair.device) for n in tokens.shape[:3]]
        angles = [index[..., None] * rates for index in torch.meshgrid(*axes, indexing="ij")]
        return tokens + torch.cat([wave for a in angles for wave in (a.sin(), a.cos())], dim=-1)


class Mixer(nn.Module):
    """Scans the tokens as one sequence in array order, forwards only."""

    def __init__(self, width: int) -> None:
        super().__init__()
        inner, rank = 2 * width, -(-width // 16)
        self.widen, self.narrow = nn.Linear(width, 2 * inner, False), nn.Linear(inner, width, False)
        self.local = nn.Conv1d(inner, inner, 4, padding=3, groups=inner)
        self.select, self.sizes = (
            nn.Linear(inner, rank + 2 * _STATES, False),
            [rank, *[_STATES] * 2],
        )
        self.step = nn.Linear(rank, inner)
        with torch.no_grad():
            self.step.bias.uniform_(log(0.001), log(0.1)).exp_().expm1_().log_()
        self.log_decay = nn.Parameter(torch.arange(1.0, _STATES + 1).log().repeat(inner, 1))
        self.through = nn.Parameter(torch.ones(inner))

    def forward(self, tokens: Tensor) -> Tensor:
        signal, gate = self.widen(tokens.flatten(0, 2)).chunk(2, dim=-1)
        signal = silu(self.local(signal.T)[:, : len(signal)].T)
        code, write, read = self.select(signal).split(self.sizes, dim=-1)
        parts = (x.float() for x in (signal, self.step(code), write, read))
        with torch.autocast(tokens.device.type, enabled=False):
            signal, step, write, read = parts
            mixed = scan(signal, softplus(step), write, read, -self.log_decay.exp())
        return self.narrow((mixed + self.through * signal) * silu(gate)).view(tokens.shape)


def scan(signal: Tensor, step: Tensor, write: Tensor, read: Tensor, decay: Tensor) -> Tensor:
    """read·h for each token, where h = exp(step·decay)·h + step·signal·write starts from zero.

    `signal` and `step` are (tokens, channels), `write` and `read` (tokens, states). Only the
    states between chunks are kept for the backward pass.
    """
    state, outputs = torch.zeros_like(decay), []
    size = _CPU_CHUNK if signal.is_cpu else _GPU_CHUNK
    for chunk in zip(*(x.split(size) for x in (signal, step, write, read)), strict=True):
        output, state = checkpoint(_scan_chunk, *chunk, decay, state, use_reentrant=False)
        outputs.append(output)
    return torch.cat(outputs)


def _scan_chunk(
    signal: Tensor, step: Tensor, write: Tensor, read: Tensor, decay: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    # The floor keeps out denormal numbers, which are very slow.
    kept = (step[..., None] * decay).clamp(min=-30).exp()
    added = (step * signal)[..., None] * write[:, None]
    added[0] += kept[0] * state
    states = _recurrence(kept, added)
    return (states @ read[..., None])[..., 0], states[-1].clone()


def _recurrence(kept: Tensor, added: Tensor) -> Tensor:
    """h = kept·h + added along the first axis. Neighbours merge, which halves the problem."""
    count = len(kept)
    if count == 1:
        return added
    if count % 2:
        states = _recurrence(kept[:-1], added[:-1])
        return torch.cat([states, added[-1:].addcmul(kept[-1:], states[-1:])])
    (kept_a, kept_b), (added_a, added_b) = (
        x.unflatten(0, (-1, 2)).unbind(1) for x in (kept, added)
    )
    second = _recurrence((kept_a * kept_b).clamp(min=1e-13), added_b.addcmul(kept_b, added_a))
    before = torch.cat([torch.zeros_like(second[:1]), second[:-1]])
    return torch.stack([added_a.addcmul(kept_a, before), second], dim=1).flatten(0, 1)
