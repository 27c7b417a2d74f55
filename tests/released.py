"""What the defaults of the releases f8300ef and 3ca219a were, in today's options."""

from compjax import Settings
from compjax.study import Study

DEFAULTS = {
    "rule": "auto:cells",
    "l2": 1e-4,
    "shrinkage": "oracle",
    "weight": "rows",
    "alpha": "narrow",
    "label_scale": "raw",
    "far_rows": "keep",
}


def as_released(embeddings, labels=None, **options):
    """Keywords of `analyze`, with those released defaults spelt out that the run has a use for."""
    read_today = Study(embeddings, labels, Settings(**options)).identity.options
    of_instance = getattr(options.get("readout"), "options", ())
    spelt_out = {
        name: value
        for name, value in DEFAULTS.items()
        if name in read_today and name not in of_instance
    }
    if options.get("l2") == "auto":
        options["l2"] = "auto:fixed"
    return {"embeddings": embeddings, "labels": labels} | spelt_out | options
