"""Which layers and poolings are asked for."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from compjax.messages import InputError, check_known

Output = tuple[Any, str]
"""A layer and a pooling. The layer is a number, or its name in the user's own model."""
Numbered = tuple[int, str]
"""An output of a checkpoint."""
POOLED = "pooled"
"""The pooling that a model does itself, after its last layer."""


class Offer(NamedTuple):
    """The layers and poolings that a checkpoint has."""

    depth: int
    """The number of its last layer."""
    pools: Sequence[str]
    """The first is the default."""
    pools_itself: bool = False
    """Whether the last layer's default is `POOLED` instead."""
    lowest: int = 0
    """The number of its first layer."""
    all_from: int = 1
    """The layer at which 'all' begins."""

    def default_at(self, layer: int) -> Numbered:
        """The layer with its default pooling."""
        if self.pools_itself and layer == self.depth:
            return layer, POOLED
        return layer, self.pools[0]

    @property
    def makers(self) -> frozenset[Numbered]:
        """The outputs that are the embedding which the model's makers mean."""
        default = self.default_at(self.depth)
        return frozenset({default, (self.depth, "projected")})


class Choice(NamedTuple):
    """The layers and poolings that the user named. Either may be empty."""

    layers: Sequence[str]
    pools: Sequence[str]

    def numbered(self, model: str, offer: Offer) -> list[Numbered]:
        """The outputs that this choice means for a checkpoint."""
        pools = self.pools_among(offer.pools, model)
        layers = self._layer_numbers(model, offer)
        if self.pools:
            outputs = [(layer, pool) for layer in layers for pool in pools]
        else:
            outputs = [offer.default_at(layer) for layer in layers]

        if POOLED in pools and offer.depth not in layers:
            raise InputError(
                f"--pool {POOLED} belongs to the last layer, {offer.depth}. Ask for that."
            )
        if "cls" in offer.pools and ((0, "cls") in outputs or (0, "projected") in outputs):
            raise InputError(
                "At layer 0 the CLS token is the same for every picture or text. Use --pool mean "
                "there."
            )
        return [(layer, pool) for layer, pool in outputs if pool != POOLED or layer == offer.depth]

    def pools_among(self, offered: Sequence[str], model: str) -> list[str]:
        """The named poolings, or else the first that is offered."""
        check_known(f"pooling for {model}:", *self.pools, among=offered)
        return list(dict.fromkeys(self.pools or offered[:1]))

    def _layer_numbers(self, model: str, offer: Offer) -> list[int]:
        numbers: list[int] = []
        for text in self.layers or ["-1"]:
            if text == "all":
                numbers.extend(range(offer.all_from, offer.depth + 1))
                continue
            try:
                given = int(text)
            except ValueError:
                raise InputError(
                    f"--layer takes whole numbers, such as 6,12, or 'all', not {text!r}."
                ) from None
            number = given if given >= 0 else offer.depth + 1 + given
            if not offer.lowest <= number <= offer.depth:
                raise InputError(
                    f"{model} has no layer {given}. Choose from {offer.lowest} to {offer.depth}, "
                    "or count back from -1."
                )
            numbers.append(number)
        return list(dict.fromkeys(numbers))
