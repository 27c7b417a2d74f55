import numpy as np
import pytest

from compjax.concepts import full_grid
from compjax.messages import InputError
from compjax.synthetic import additive_embeddings, lattice_construction, sphere_construction


def build(sizes, seed=0, **options):
    rng = np.random.default_rng(seed)
    flat = additive_embeddings(rng, full_grid(sizes), sizes=sizes, dim=7, **options)
    return flat.reshape(*sizes, 7)


@pytest.mark.parametrize("seed", range(5))
def test_the_ideal_grid_is_additive_and_orthogonal(seed):
    grid = build((3, 4), seed)
    first, second = grid[:, 0] - grid[0, 0], grid[0] - grid[0, 0]
    assert grid == pytest.approx(grid[0, 0] + first[:, None] + second[None])
    assert np.abs(first @ second.T).max() < 1e-12
    lengths = np.linalg.norm(np.vstack([first[1:], second[1:]]), axis=1)
    assert ((lengths >= 0.5) & (lengths <= 2)).all()


def test_tilt_is_an_angle_and_keeps_additivity():
    (a, b), (c, d) = build((2, 2), tilt=0.3)
    cosine = (b - a) @ (c - a) / np.linalg.norm(b - a) / np.linalg.norm(c - a)
    assert cosine == pytest.approx(np.sin(0.3))
    assert d - c == pytest.approx(b - a)


def test_interaction_moves_one_combination_by_its_length():
    moved = np.linalg.norm(build((2, 3), interaction=0.2) - build((2, 3)), axis=2)
    assert moved == pytest.approx(np.array([[0, 0, 0], [0, 0.2, 0]]))


@pytest.mark.parametrize(
    ("construct", "dim"), [(lattice_construction, 3), (sphere_construction, 4)]
)
def test_constructions_label_a_grid_of_unequal_sizes(construct, dim):
    cells = full_grid((2, 7, 4))
    embeddings, weights, bias = construct(cells, sizes=(2, 7, 4))
    blocks = np.split(embeddings @ weights.T + bias, [2, 9], axis=1)
    assert embeddings.shape[1] == dim
    assert np.array_equal(np.stack([block.argmax(axis=1) for block in blocks], axis=1), cells)


def test_bad_input_is_named():
    with pytest.raises(InputError, match="dim of 8"):
        build((5, 5))
    with pytest.raises(InputError, match="two concepts"):
        build((3,), tilt=0.1)
    with pytest.raises(InputError, match="below its concept's size"):
        sphere_construction([[2]], sizes=(2,))
