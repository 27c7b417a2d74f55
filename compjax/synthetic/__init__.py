"""Embeddings made to order: exact geometries, free vectors, and an MLP on Fourier features."""

from compjax.synthetic.fourier import MLP, fourier_features, train_mlp
from compjax.synthetic.free_embeddings import FreeEmbeddings, train_embeddings
from compjax.synthetic.geometries import (
    Construction,
    additive_embeddings,
    lattice_construction,
    sphere_construction,
)

__all__ = [
    "MLP",
    "Construction",
    "FreeEmbeddings",
    "additive_embeddings",
    "fourier_features",
    "lattice_construction",
    "sphere_construction",
    "train_embeddings",
    "train_mlp",
]
