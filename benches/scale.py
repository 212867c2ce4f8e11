"""Measures the cache, growth with size, a long window, the scan and the KDA hybrid.

pip install numpy safetensors
python benches/scale.py ../shared/data [cache growth long scan hybrid]
"""

import hashlib
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy
from measure import ROOT, SMOL, Run, build, run, workloads
from safetensors.numpy import save_file

RANDOM = numpy.random.default_rng(0)
PUBLISHED = {
    **{"vocab_size": 49152, "hidden_size": 640, "num_layers": 13, "max_seq_len": 2048, "attn_res_block_size": 2},
    **{"layer_types": ["kda", "kda", "kda", "mla"] * 3 + ["mla"], "num_dense_layers": 1, "kda_chunk_size": 64},
    **{"kda_num_heads": 8, "kda_head_dim": 128, "kda_short_conv_kernel_size": 4, "kda_full_rank_output_gate": True},
    **{"mla_num_heads": 8, "mla_q_lora_rank": 128, "mla_kv_lora_rank": 64, "mla_output_gate": True},
    **{"mla_qk_nope_head_dim": 128, "mla_qk_shared_head_dim": 64, "mla_v_head_dim": 128},
    **{"dense_intermediate_size": 3072, "num_experts": 64, "num_experts_per_token": 2, "num_shared_experts": 2},
    **{"latent_moe_dim": 320, "expert_intermediate_size": 272, "latent_moe_use_norm": True},
}
Shapes = dict[str, tuple[int, ...]]


class Bench:
    def __init__(self, data: Path, scratch: Path) -> None:
        self.binary, self.data, self.scratch = build("--bin", "evaltest"), data, scratch

    def run(self, label: str, *arguments: object) -> Run:
        done = run(self.binary, *arguments, "--json", EVALTEST_CACHE_DIR=str(self.scratch / "cache"))
        times = f"scoring {done.result['scoring_seconds']:.3f} s, in all {done.seconds:.1f} s"
        print(f"{label}: {times}, {done.peak_mb} MB, of which {done.private_mb} MB not mapped", flush=True)
        return done

    def cache(self) -> None:
        model, size, command = workloads(self.data)["arc_easy"]
        first, second = (self.run(f"arc_easy, {turn}", *command, size, "--model", model) for turn in ("first", "again"))
        assert first.result["items"] == second.result["items"]

    def growth(self) -> None:
        # SST-2 has too few rows, so each is numbered to make ten distinct ones.
        header, *rows = (self.data / "sst2/dev.tsv").read_text().splitlines()
        numbered = [f"{copy * 500 + index} {row}" for copy in range(10) for index, row in enumerate(rows[:500])]
        (self.scratch / "sst2.tsv").write_text("\n".join([header, *numbered]))
        for name, (model, size, command) in workloads(self.data).items():
            command[2] = self.scratch / "sst2.tsv" if name == "sst2" else command[2]
            for count in (size, 10 * size):
                self.run(f"{name}, {count}", *command, count, "--model", model, "--no-cache")

    def long(self) -> None:
        for length in (2048, 8192):
            windows = ["--data", self.data / "wikitext-2/wiki.test.raw", "--seq-len", length, "--num-windows", 1]
            self.run(f"one window of {length}", "windows", *windows, "--model", SMOL, "--no-cache")

    def scan(self) -> None:
        """A billion tokens in 40 shards, whose digests are checked too, against 65,536 tokens of windows."""
        shards: list[dict[str, Any]] = []
        for index in range(40):
            path = self.scratch / f"train_{index:05}.npy"
            numpy.save(path, RANDOM.integers(101, size=25_000_000, dtype="<u2"))
            digest = hashlib.sha256(path.read_bytes()).hexdigest()
            shards.append({"file": path.name, "tokens": 25_000_000, "sha256": digest})
        metadata = {"format_version": 2, "storage": {"format": "npy", "dtype": "<u2"}}
        metadata |= {"tokenizer": {"vocab_size": 101, "eos_id": 0}}
        metadata |= {"splits": {"train": {"shards": shards, "tokens": 10**9}}}
        (self.scratch / "metadata.json").write_text(json.dumps(metadata))
        windows = ["--data", self.stream(101, 65_537), "--seq-len", 256, "--num-windows", 256]
        self.run(
            "a billion tokens", "windows", *windows, "--scan", self.scratch, "--model", ROOT / "fixtures/models/gpt2"
        )

    def hybrid(self) -> None:
        config = json.loads((ROOT / "fixtures/kda-hybrid/export/config.json").read_text()) | PUBLISHED
        (self.scratch / "config.json").write_text(json.dumps(config))
        weights = {
            name: RANDOM.standard_normal(shape, "f4") * 0.02 + ("norm" in name) for name, shape in hybrid_shapes()
        }
        save_file(weights | {"lm_head.weight": weights["embed_tokens.weight"]}, self.scratch / "model.safetensors")
        del weights
        windows = ["--data", self.stream(49152, 4097), "--seq-len", 1024, "--num-windows", 4]
        done = self.run("the hybrid, 4 windows of 1024", "windows", *windows, "--model", self.scratch, "--no-cache")
        assert done.result["subject"]["parameters"] == 294_676_808

    def stream(self, vocabulary: int, count: int) -> Path:
        RANDOM.integers(vocabulary, size=count, dtype="<u2").tofile(self.scratch / "val.bin")
        return self.scratch / "val.bin"


def hybrid_shapes() -> list[tuple[str, tuple[int, ...]]]:
    def under(prefix: str, shapes: Shapes) -> Shapes:
        return {f"{prefix}.{name}": shape for name, shape in shapes.items()}

    def glu(width: int, inner: int) -> Shapes:
        return {"gate_up_proj": (2 * inner, width), "down_proj": (width, inner)}

    def blend(name: str) -> Shapes:
        return {f"{name}_norm": (640,), f"{name}_proj": (1, 640)}

    kda: Shapes = {"QKV": (3072, 640), "Wb": (8, 640), "Wad": (128, 640), "Wau": (1024, 128), "out_norm": (128,)}
    kda |= {"A_log": (8,), "dt_bias": (1024,), **{f"{part}_conv": (1024, 1, 4) for part in "qkv"}}
    mla: Shapes = {"W_DQ": (128, 640), "W_UQ": (1536, 128), "W_DKV": (128, 640), "W_UKV": (2048, 64)}
    mla |= {"q_rmsnorm": (128,), "kv_rmsnorm": (64,)}
    experts: Shapes = {"router": (64, 640), "quantile_balancer.biases": (64,), "post_router_rmsnorms": (320,)}
    experts |= {"down_latent_proj": (320, 640), "up_latent_proj": (640, 320)} | under("shared_experts", glu(640, 544))
    for expert in range(64):
        experts |= under(f"experts.{expert}", glu(320, 272))
    shapes: Shapes = {"embed_tokens": (49152, 640), "norm": (640,)} | blend("output_attn_res")
    for index in range(13):
        mixer = (mla if index % 4 == 3 or index == 12 else kda) | {"Wg": (1024, 640), "Wo": (640, 1024)}
        layer = under("attn", mixer) | under("ffn", experts if index else glu(640, 3072)) | blend("attn_res")
        shapes |= under(f"layers.{index}", layer | blend("mlp_res") | {"attn_norm": (640,), "ffn_norm": (640,)})
    bare = ("A_log", "dt_bias", "biases")
    return [(name if name.endswith(bare) else f"{name}.weight", shape) for name, shape in shapes.items()]


if __name__ == "__main__":
    for part in sys.argv[2:] or ["cache", "growth", "long", "scan", "hybrid"]:
        with tempfile.TemporaryDirectory() as folder:
            getattr(Bench(Path(sys.argv[1]), Path(folder)), part)()
