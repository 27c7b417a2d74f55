"""Labelled pictures and texts: made here, from public data sets on disk, or your own."""

from compjax.datasets.faces import faces
from compjax.datasets.image_set import ImageSet
from compjax.datasets.loading import (
    dsprites,
    load,
    mpi3d,
    roles,
    shapes3d,
    sprites,
    text_grid,
    texts,
)
from compjax.datasets.own import folder, from_images
from compjax.datasets.public_folders import celeba, pug_animals
from compjax.datasets.sheet import contact_sheet
from compjax.datasets.svg_world import svg_world
from compjax.datasets.text_set import TextSet

__all__ = [
    "ImageSet",
    "TextSet",
    "celeba",
    "contact_sheet",
    "dsprites",
    "faces",
    "folder",
    "from_images",
    "load",
    "mpi3d",
    "pug_animals",
    "roles",
    "shapes3d",
    "sprites",
    "svg_world",
    "text_grid",
    "texts",
]
