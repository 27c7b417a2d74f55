"""Tiny checkpoints in the hub's layout, written without PyTorch."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WIDTH, HIDDEN, DEPTH, HEADS, PATCH, SIDE, PROJECTED, LENGTH = 16, 24, 2, 2, 4, 12, 8, 10
WORDS = ["<pad>", "<s>", "<unk>", "</s>", "a", "cat", "red", "on", "person", "dog", "green", "an"]


def save_tokenizer(folder):
    tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate(WORDS)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 3)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def clip_tensors(seed=0):
    grid = (SIDE // PATCH) ** 2
    shapes = {
        "vision_model.embeddings.class_embedding": (WIDTH,),
        "vision_model.embeddings.patch_embedding.weight": (WIDTH, 3, PATCH, PATCH),
        "vision_model.embeddings.position_embedding.weight": (1 + grid, WIDTH),
        "text_model.embeddings.token_embedding.weight": (len(WORDS), WIDTH),
        "text_model.embeddings.position_embedding.weight": (LENGTH, WIDTH),
        "visual_projection.weight": (PROJECTED, WIDTH),
        "text_projection.weight": (PROJECTED, WIDTH),
        "logit_scale": (),
    }
    norms = (
        "vision_model.pre_layrnorm",
        "vision_model.post_layernorm",
        "text_model.final_layer_norm",
    )
    layers = dict.fromkeys(norms, (WIDTH,))
    for tower in ("vision_model", "text_model"):
        for number in range(DEPTH):
            block = f"{tower}.encoder.layers.{number}"
            layers |= {f"{block}.layer_norm{i}": (WIDTH,) for i in (1, 2)}
            layers |= {
                f"{block}.self_attn.{p}_proj": (WIDTH, WIDTH) for p in ("q", "k", "v", "out")
            }
            layers |= {f"{block}.mlp.fc1": (HIDDEN, WIDTH), f"{block}.mlp.fc2": (WIDTH, HIDDEN)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    random = np.random.default_rng(seed)
    return {
        name: np.array(random.normal("norm.weight" in name, 0.3, shape), np.float32)
        for name, shape in shapes.items()
    }


def save_clip(folder, tensors=None, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    stack = {
        "hidden_size": WIDTH,
        "intermediate_size": HIDDEN,
        "num_hidden_layers": DEPTH,
        "num_attention_heads": HEADS,
    }
    config = {
        "model_type": "clip",
        "projection_dim": PROJECTED,
        "vision_config": stack | {"image_size": SIDE, "patch_size": PATCH},
        "text_config": stack | {"vocab_size": len(WORDS), "max_position_embeddings": LENGTH},
    }
    processor = {"feature_extractor_type": "CLIPFeatureExtractor", "size": SIDE, "crop_size": SIDE}
    (folder / "config.json").write_text(json.dumps(config | changes))
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    save_file(tensors or clip_tensors(), folder / "model.safetensors")
    save_tokenizer(folder)
    return folder
