"""Labelled pictures: rendered here, from public data sets on disk, or your own."""

from compjax.datasets.faces import faces
from compjax.datasets.image_set import ImageSet
from compjax.datasets.loading import load
from compjax.datasets.own import folder, from_images
from compjax.datasets.public_folders import celeba, pug_animals
from compjax.datasets.public_grids import dsprites, mpi3d, shapes3d
from compjax.datasets.roles import roles
from compjax.datasets.sheet import contact_sheet
from compjax.datasets.sprites import sprites
from compjax.datasets.svg_world import svg_world

__all__ = [
    "ImageSet",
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
]
