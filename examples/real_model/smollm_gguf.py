# /// script
# requires-python = ">=3.11"
# dependencies = ["gguf==0.17.1", "huggingface-hub>=1,<3", "numpy>=2,<3", "tqdm>=4,<5"]
# ///
"""Downloads SmolLM2-1.7B-Instruct and writes it as GGUF, for `make demo-model` and `make test-llama`.

llama.cpp's own converter needs PyTorch, and conda-forge's package leaves it out. This knows one model only.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy
from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


def fetch(name, folder):
    return Path(hf_hub_download(MODEL, name, cache_dir=folder / "hub"))


def tensors(path):
    """A safetensors file is a length, a JSON header and the values. A bfloat16 is the top half of a float32."""
    data = numpy.memmap(path, mode="r").data
    start = 8 + int.from_bytes(data[:8], "little")
    for name, entry in json.loads(bytes(data[8:start])).items():
        if name != "__metadata__":
            assert entry["dtype"] == "BF16"
            begin, end = entry["data_offsets"]
            halves = numpy.frombuffer(data, "<u2", (end - begin) // 2, start + begin)
            yield name, (halves.astype("<u4") << 16).view("<f4").reshape(entry["shape"])


def convert(target):
    print(f"Downloading {MODEL} (3.4 GB)", flush=True)
    config = json.loads(fetch("config.json", target.parent).read_bytes())
    tokenizer = json.loads(fetch("tokenizer.json", target.parent).read_bytes())
    partial = target.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    vocabulary, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens])
    writer.add_token_merges(
        [each if isinstance(each, str) else " ".join(each) for each in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(json.loads(fetch("tokenizer_config.json", target.parent).read_bytes())["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, values in tensors(fetch("model.safetensors", target.parent)):
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates adjacent pairs, not the two halves of a head
            values = values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        writer.add_tensor(
            names.get_name(name, try_suffixes=[".weight"]), values.astype("<f2" if values.ndim > 1 else "<f4")
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file(progress=True)
    writer.close()
    partial.rename(target)


if __name__ == "__main__":
    convert(Path(sys.argv[1]))
