import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from compjax.seeds import Stream, generators


@given(st.integers(0, 2**32 - 1), st.sampled_from(Stream), st.integers(0, 2**32 - 1))
@example(0, Stream.SUPPORTS, 0)
@example(2**32 - 1, Stream.PLAN, 2**32 - 1)
@example(2**32, Stream.SUPPORTS, 1024)
@example(1, Stream.SUPPORTS, 2**32)
def test_seeds_that_are_hashed_in_blocks_are_numpys(seed, stream, index):
    expected = np.random.default_rng(np.random.SeedSequence([seed, int(stream), index]))
    assert generators(seed, stream)(index).bit_generator.state == expected.bit_generator.state
