"""`convert.py REPOSITORY FOLDER OUTPUT` fetches SmolLM2 and writes it as GGUF. conda-forge's llama.cpp cannot."""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  It teaches numpy bfloat16.
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

repository, folder, output = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
for name in ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"):
    hf_hub_download(repository, name, local_dir=folder)
config, tokenizer = (json.loads((folder / f"{name}.json").read_bytes()) for name in ("config", "tokenizer"))
model = gguf.GGUFWriter(output, "llama")

for add, name in [
    (model.add_block_count, "num_hidden_layers"),
    (model.add_context_length, "max_position_embeddings"),
    (model.add_embedding_length, "hidden_size"),
    (model.add_feed_forward_length, "intermediate_size"),
    (model.add_head_count, "num_attention_heads"),
    (model.add_head_count_kv, "num_key_value_heads"),
    (model.add_layer_norm_rms_eps, "rms_norm_eps"),
    (model.add_rope_freq_base, "rope_theta"),
]:
    add(config[name])

words = {number: word for word, number in tokenizer["model"]["vocab"].items()}
kinds = {added["id"]: gguf.TokenType.CONTROL for added in tokenizer["added_tokens"]}
model.add_token_list([words[number] for number in range(len(words))])
model.add_token_types([kinds.get(number, gguf.TokenType.NORMAL) for number in range(len(words))])
model.add_tokenizer_model("gpt2")
model.add_tokenizer_pre("smollm")
model.add_add_bos_token(False)
gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(model)

names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
head_size = config["hidden_size"] // config["num_attention_heads"]
for name, stored in load_file(folder / "model.safetensors").items():
    weights = stored.astype("float32")
    if name.endswith(("q_proj.weight", "k_proj.weight")):
        # The two halves of each head's rows alternate in llama.cpp.
        weights = weights.reshape(-1, 2, head_size // 2, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
    kind = gguf.GGMLQuantizationType.Q8_0 if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
    model.add_tensor(names.get_name(name, try_suffixes=[".weight"]), gguf.quantize(weights, kind), raw_dtype=kind)

model.write_header_to_file()
model.write_kv_data_to_file()
model.write_tensors_to_file()
model.close()
