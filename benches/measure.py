"""Builds evaltest, and measures one run of a program."""

import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SMOL = "HuggingFaceTB/SmolLM2-135M"


@dataclass
class Run:
    result: Any
    seconds: float
    peak_mb: int
    # Without mapped files, sampled fifty times a second.
    private_mb: int


def build(*target: str) -> str:
    command = ["cargo", "build", "--message-format", "json", *target]
    lines = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    built = [message for message in map(json.loads, lines) if message.get("executable")]
    return str(next(message["executable"] for message in built if message["target"]["name"] == target[-1]))


def private_kb(pid: int) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("RssAnon"))


def run(*command: object, **variables: str) -> Run:
    """Runs a program that prints JSON."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        started, private = time.perf_counter(), 0
        child = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors, env=os.environ | variables)
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            private = max(private, private_kb(child.pid))
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if ended[1]:
            raise SystemExit(f"{command} failed:\n{errors.read().decode()}")
        return Run(json.load(output), seconds, ended[2].ru_maxrss // 1024, private // 1024)


def workloads(data: Path) -> dict[str, tuple[str, int, list[object]]]:
    """Each one's model, its size, and its command up to the flag that takes the size."""
    text, gpt2 = data / "wikitext-2/wiki.test.raw", "openai-community/gpt2"
    maths = ["gsm8k", "--data", data / "gsm8k/test.jsonl", "--max-new-tokens", 128, "--max-samples"]
    return {
        "sst2": (gpt2, 500, ["sst2", "--data", data / "sst2/dev.tsv", "--max-samples"]),
        "windows": (gpt2, 16, ["windows", "--data", text, "--seq-len", 1024, "--num-windows"]),
        "arc_easy": (SMOL, 200, ["run", "arc_easy", "--data", data / "arc-easy/test.jsonl", "--max-samples"]),
        "gsm8k": (f"{SMOL}-Instruct", 32, maths),
    }
