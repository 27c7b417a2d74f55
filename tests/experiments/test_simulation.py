import json

import numpy as np
import pytest

from experiments import simulation


@pytest.fixture(scope="module")
def interrupted(tmp_path_factory):
    """A run of two seeds that is stopped as the second starts, and started again."""
    out, calls, real = tmp_path_factory.mktemp("simulation"), [], simulation.run

    def run(**settings):
        calls.append(settings["seed"])
        if len(calls) == 2:
            raise KeyboardInterrupt
        return real(**settings)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(simulation, "run", run)
        with pytest.raises(KeyboardInterrupt):
            simulation.main(out=out, widths=[32], seeds=2)
        simulation.main(out=out, widths=[32], seeds=2)
    return out, calls


def test_finished_runs_survive_an_interruption(interrupted):
    out, calls = interrupted
    assert calls == [0, 1, 1]
    assert len(list(out.glob("simulation-*.png"))) == 3


def test_only_weight_decay_makes_the_features_linear(interrupted):
    found = json.loads((interrupted[0] / "simulation.json").read_text())["widths"]["32"]
    random, trained, decayed = (found[condition] for condition in simulation.DECAYS)
    assert min(trained["forward_r2"] + decayed["forward_r2"]) > 0.999
    assert min(random["forward_r2"]) > 0.8
    assert max(random["reverse_r2"]) < 0.35 < min(trained["reverse_r2"])
    assert max(trained["reverse_r2"]) < 0.9
    assert min(decayed["reverse_r2"]) > 0.98
    assert random["reverse_r2"][0] != random["reverse_r2"][1]
    for measures in found.values():
        assert (np.array(measures["reverse_r2"]) <= np.array(measures["ceiling"]) + 1e-9).all()
