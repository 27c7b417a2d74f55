import json

import numpy as np
import pytest
from PIL import Image

from compjax.cli import main
from tests.encoders import test_language
from tests.encoders.checkpoints import save_clip


def command(line):
    with pytest.raises(SystemExit) as stop:
        main(line.split())
    return stop.value.code


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_embed_then_analyze(capsys):
    sprites = "sprites --values color=3,shape=1,size=3,rotation=1,x=3,y=1 --render-size 56"
    assert command(f"embed {sprites} --model pixels --size 3 --out x.npz") == 0
    printed = capsys.readouterr()
    assert (printed.out, "Saved x.npz" in printed.err) == ("", True)
    assert command("analyze x.npz --supports 2 --only readouts --json") == 0
    data = json.loads(capsys.readouterr().out)["data"]
    assert (data["rows"], data["dim"]) == (27, 27)
    assert [concept["name"] for concept in data["concepts"]] == ["color", "size", "x"]


def test_the_flags_reach_the_encoder(tmp_path):
    save_clip(tmp_path / "clip")
    roles = "roles --values top=2,bottom=3 --repeats 1 --prompts prompts.toml"
    (tmp_path / "prompts.toml").write_text('top = "a {}"')
    model = "--model clip --random-init 0 --size 8 --no-crop --layer 1 --layer -1 --dtype bfloat16"
    assert command(f"embed {roles} {model} --batch-size 3 --out x-{{layer}}.npz") == 0
    file = np.load("x-2.npz")
    about = json.loads(file["provenance"].item())
    assert (about["random_init"], about["dtype"], about["pool"]) == (0, "bfloat16", "projected")
    assert about["preprocessing"]["resize"] == [8, 8]
    assert (file["embeddings"].shape, file["text_top"].shape) == ((6, 8), (2, 8))
    assert "text_top" not in np.load("x-1.npz")


@pytest.mark.parity
def test_the_flags_of_text_reach_the_model(tmp_path, capsys):
    model = test_language.save(tmp_path / "lm", *test_language.SMALL["llama"][:2])
    (tmp_path / "t.csv").write_text("line,animal\na red cat on a dog,cat\na dog,dog\n")
    text = "t.csv --text line --concepts animal --span animal --max-tokens 6"
    assert command(f"embed {text} --model lm --layer all --pool last,mean --out x.npz") == 0
    printed = capsys.readouterr().err
    assert "1 text has over 6 tokens: row 2 (8)" in printed
    assert "Saved x-{layer}-last.npz, x-{layer}-mean.npz, for 2 layers from 1 to 2." in printed
    expected = test_language.alone(model, test_language.ids_of("a red cat"))[1, 3]
    assert test_language.error(np.load("x-1-last.npz")["embeddings"][0], expected) < 1e-4


def test_preview():
    assert command("preview svg-world --scenes 2 --tile 64 --out sheets/world.png") == 0
    with Image.open("sheets/world.png") as sheet:
        assert sheet.width == 4 + 4 * 68


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("embed sprites --model pixels --subset all --out x.npz", "--subset does not apply"),
        ("embed . --model pixels --out x.npz", "--labels"),
        ("embed sprites --model pixels --prompts builtin --out x.npz", "text tower"),
        ("embed sprites --model pixels --text line --out x.npz", "--text does not apply"),
        ("preview faces --out x.npz", ".png"),
    ],
)
def test_bad_input_gets_one_line(capsys, line, message):
    assert command(line) == 2
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error
