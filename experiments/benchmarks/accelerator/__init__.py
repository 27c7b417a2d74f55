"""compjax on an accelerator: measured on a card, or compiled for one on a machine without."""
