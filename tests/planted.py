"""Embeddings of two concepts, `a` and `b`, whose verdicts are known."""

import numpy as np

import compjax
from tests.references import full_grid

WIDTH = 64


class Planting:
    """A grid with some rows in each cell, and standard normal parts to build its rows from."""

    def __init__(self, values=6, rows=20, seed=0):
        self.a, self.b = full_grid((values, values), repeats=rows).T
        self.values = values
        self.rng = np.random.default_rng(seed)

    @property
    def labels(self):
        return {"a": self.a, "b": self.b}

    def noise(self, width=WIDTH):
        return self.rng.normal(size=(len(self.a), width))

    def factors(self, codes, width=WIDTH):
        return self.rng.normal(size=(self.values, width))[codes]

    def additive(self, width=WIDTH):
        return self.factors(self.a, width) + self.factors(self.b, width)

    def lookup_table(self, width=WIDTH):
        return self.rng.normal(size=(self.values, self.values, width))[self.a, self.b]

    def bag_of_words(self):
        """The order of the two words is lost."""
        words = self.rng.normal(size=(self.values, WIDTH))
        return words[self.a] + words[self.b]

    def outlying_noise(self):
        """Noise that is 30 times as large on 1% of the rows."""
        return self.noise() * np.where(self.rng.random(len(self.a)) < 0.01, 30, 1)[:, None]

    def in_first_columns(self, *columns):
        columns = np.column_stack(columns)
        return np.pad(columns, [(0, 0), (0, WIDTH - columns.shape[1])])


def compose(embeddings, labels, **options):
    options = {"only": "composition", "supports": 32} | options
    return compjax.analyze(embeddings, labels, **options)


def first_direction(embeddings, labels, **options):
    """`a`, read across `b`."""
    return compose(embeddings, labels, **options)["composition.directions"][0]
