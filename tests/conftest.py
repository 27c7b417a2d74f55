import os

from jaxtyping import install_import_hook

# Through the environment, so that commands started by tests are as strict.
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
os.environ["MPLBACKEND"] = "agg"
install_import_hook(["compjax.metrics", "compjax.readouts"], "beartype.beartype")
