"""Which layers and poolings are asked for."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from compjax.messages import InputError, check_known

Output = tuple[Any, str]
"""A layer and a pooling. The layer is a number, or its name in the user's own model."""


class Choice(NamedTuple):
    layers: Sequence[str]
    pools: Sequence[str]

    def numbered(
        self, model: str, depth: int, offered: Sequence[str], *, first: int = 1
    ) -> list[Output]:
        """Of a model with the layers 0 to `depth`. 'all' begins at `first`."""
        pools, numbers = self.pools_among(offered, model), list[int]()
        for text in self.layers or ["-1"]:
            try:
                numbers += range(first, depth + 1) if text == "all" else [int(text)]
            except ValueError:
                raise InputError(
                    f"--layer takes whole numbers, such as 6,12, or 'all', not {text!r}."
                ) from None
        if outside := [layer for layer in numbers if not -depth - 1 <= layer <= depth]:
            raise InputError(
                f"{model} has no layer {outside[0]}. Choose from 0 to {depth}, or count back "
                "from -1."
            )
        pairs = list(dict.fromkeys((n % (depth + 1), pool) for n in numbers for pool in pools))
        if "cls" in offered and {(0, "cls"), (0, "projected")} & {*pairs}:
            raise InputError(
                "At layer 0 the CLS token is the same for every picture or text. Use --pool mean "
                "there."
            )
        return pairs

    def pools_among(self, offered: Sequence[str], model: str) -> list[str]:
        """The first that is offered is the default."""
        check_known(f"pooling for {model}:", *self.pools, among=offered)
        return list(dict.fromkeys(self.pools or offered[:1]))
