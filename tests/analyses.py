"""Finished analyses that the tests of diagnostics, reports and comparisons share."""

from functools import cache

import numpy as np

import compjax
from tests.references import toy

QUICK = {"supports": 16, "controls": 2}
ROWS = 96
DEPTH = np.random.default_rng(5).random(ROWS)
STYLE = np.tile(["day", "day", "night", "night"], ROWS // 4)


def with_depth(noise=0.3):
    """The toy embeddings, in which a continuous label has a direction too."""
    embeddings, labels = toy(noise)
    return embeddings + np.outer(8 * DEPTH, np.linspace(-1, 1, 10)), labels | {"depth": DEPTH}


@cache
def plain(noise=1.5):
    return compjax.analyze(*toy(noise), **QUICK)


@cache
def with_everything():
    embeddings, labels = with_depth()
    options = {"continuous": "depth", "domain": "style", "alpha": 0.5}
    return compjax.analyze(embeddings, labels | {"style": STYLE}, **options, **QUICK)


@cache
def by_the_papers_recipe():
    return compjax.analyze(*toy(), readout="paper", epochs=30, **QUICK)


_COLOR, _SHAPE, _ = toy()[1].values()
PARTS = np.where(_COLOR % 3 == _SHAPE, "Test", np.tile(["train", "val", "train", "Test"], 24))
# Centred and scaled on all rows, these would give other readouts.
SHIFTED = toy()[0] + 30 * (PARTS == "val")[:, None]


@cache
def with_a_split():
    labels = {"color": _COLOR, "shape": _SHAPE, "part": PARTS}
    return compjax.analyze(SHIFTED, labels, split="part", permutations=9, only="readouts")


def negated():
    """One label column, whose direction turns round in the second domain."""
    truth, turned = np.arange(ROWS) % 2, np.arange(ROWS) >= ROWS // 2
    embeddings = np.random.default_rng(2).normal(size=(ROWS, 10))
    embeddings[:, 0] += 3 * (truth ^ turned)
    return embeddings, {"truth": truth, "form": np.where(turned, "negated", "plain")}


@cache
def with_negation():
    return compjax.analyze(*negated(), domain="form", only="across")


def zero_shot_file(folder):
    """Text embeddings for color and size, but not for shape."""
    embeddings, labels = toy()
    texts = {
        f"text_{name}": np.array([embeddings[labels[name] == v].mean(axis=0) for v in range(size)])
        for name, size in (("color", 4), ("size", 2))
    }
    path = folder / "with-text.npz"
    codes, names = np.column_stack([*labels.values()]), np.array(list(labels))
    extras = {"prompts_size": np.array(["small", "large"]), "logit_scale": 20.0}
    np.savez(path, embeddings=embeddings, labels=codes, concepts=names, **texts, **extras)
    return path
