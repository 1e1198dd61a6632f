"""Which channel of each brain is which. They are matched by name, never by position alone."""

from collections.abc import Sequence

from napari_dlbr.analysis.cohort import Brain
from napari_dlbr.core.errors import UnusableStack, UsageError
from napari_dlbr.core.volume import channel_index


def match_channels(brains: Sequence[Brain]) -> dict[Brain, list[int]]:
    """Each brain's channel indices, in the order of the first brain's channels."""
    first = brains[0]
    wanted = _folded(first)
    orders = {}
    for brain in brains:
        own = _folded(brain)
        if own == wanted:
            orders[brain] = list(range(len(own)))
        elif sorted(own) == sorted(wanted) and len(set(own)) == len(own):
            orders[brain] = [own.index(name) for name in wanted]
        else:
            raise UsageError(
                f"The channels do not match: {brain.name} has {_listed(brain)}, and {first.name} "
                f"has {_listed(first)}. Name one that they share with `channel`, or take them "
                "separately."
            )
        if orders[brain][reference_of(first)] != reference_of(brain):
            raise _other_reference(brain, first)
    return orders


def match_one_channel(brains: Sequence[Brain], channel: str | int | None) -> dict[Brain, int]:
    """The index of one channel in each brain. Only a name lets their other channels differ.

    A number counts in the first brain. None is its first channel that is not the reference.
    """
    first = brains[0]
    index = own_channel(first, channel)
    if channel is None or str(channel).strip() == str(index + 1):
        return {brain: order[index] for brain, order in match_channels(brains).items()}
    return {brain: own_channel(brain, channel) for brain in brains}


def own_channel(brain: Brain, channel: str | int | None) -> int:
    """The index of a channel in one brain, by its name or its number from 1."""
    names = brain.report.channels
    if channel is None:
        return next((i for i in range(len(names)) if i != reference_of(brain)), 0)
    try:
        return channel_index(names, channel, brain.name)
    except UnusableStack as error:
        raise UsageError(str(error)) from None


def reference_of(brain: Brain) -> int:
    return brain.report.channel - 1


def require_one_reference(brains: Sequence[Brain]) -> None:
    first = brains[0]
    for brain in brains:
        if _folded(brain)[reference_of(brain)] != _folded(first)[reference_of(first)]:
            raise _other_reference(brain, first)


def _other_reference(brain: Brain, first: Brain) -> UsageError:
    ours, theirs = (b.report.channels[reference_of(b)] for b in (brain, first))
    return UsageError(
        f"The channels do not match: the reference stain of {brain.name} is {ours}, and that of "
        f"{first.name} is {theirs}. Register them by the same stain, or take them separately."
    )


def _folded(brain: Brain) -> list[str]:
    return [name.strip().casefold() for name in brain.report.channels]


def _listed(brain: Brain) -> str:
    return f"({', '.join(brain.report.channels)})"
