"""Records a Transformers model for evaltest's fidelity gate, so that a port is held to the original.

pip install torch transformers
python scripts/record_reference.py MODEL TEXT_FILE OUTPUT [--seq-len 1024] [--num-windows 8]
"""

import argparse
import hashlib
import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

TOP = 12


def record(model: Any, window: Any) -> dict[str, Any]:
    logprobs = model(window[None, :-1]).logits[0].double().log_softmax(-1)
    top_logprobs, top_ids = logprobs.topk(TOP)
    return {
        "tokens": window.int(),
        "target_logprobs": logprobs.gather(1, window[1:, None])[:, 0].float(),
        "top_ids": top_ids.int(),
        "top_logprobs": top_logprobs.float(),
        "rest_logprobs": logprobs.scatter(1, top_ids, -torch.inf).logsumexp(-1).float(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--seq-len", type=int, default=1024)
    parser.add_argument("--num-windows", type=int, default=8)
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    stream = tokenizer(
        arguments.text.read_text(encoding="utf-8-sig"), add_special_tokens=False, verbose=False
    ).input_ids
    length, needed = arguments.seq_len, arguments.seq_len * arguments.num_windows + 1
    if not 1 < needed <= len(stream):
        parser.error(f"the windows need {needed} tokens, and {arguments.text} has {len(stream)}")
    windows = [stream[start : start + length + 1] for start in range(0, needed - 1, length)]

    # The other attention kernels drop Gemma 2's soft cap.
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32, attn_implementation="eager")
    with torch.inference_mode():
        rows = [record(model, torch.tensor(window)) for window in windows]
    text = "".join(tokenizer.backend_tokenizer.decode(window, skip_special_tokens=False) for window in windows)
    about = {"format": 1, "model": arguments.model, "text_sha256": hashlib.sha256(text.encode()).hexdigest()}
    tensors = {name: torch.stack([row[name] for row in rows]) for name in rows[0]}
    save_file(tensors, arguments.output, {"evaltest_recording": json.dumps(about)})


if __name__ == "__main__":
    main()
