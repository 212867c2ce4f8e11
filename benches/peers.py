"""Runs the four workloads back to back with lm-eval and llama.cpp, and prints the medians as Markdown.

pip install torch transformers accelerate lm-eval gguf llama-cpp-python
python benches/peers.py ../shared
"""

import argparse
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median

from measure import ROOT, SMOL, Run, build, run, workloads

# The arithmetic that cannot be avoided, in TFLOP, and the least ratio to lm-eval that counts.
FLOORS = {"sst2": (2.31, 7.0), "windows": (4.36, 1.5), "arc_easy": (1.74, 4.0), "gsm8k": (1.63, 2.5)}
# llama.cpp runs SmolLM2 on each, at these sizes and with its fastest flags.
LLAMA_CPP = {"sst2": (200, ["--flash"]), "windows": (4, ["--flash"]), "arc_easy": (200, ["--flash"]), "gsm8k": (32, [])}
LLAMA_CPP_TARGET, MEMORY_TARGET_MB = 1.25, 1000


def ours(binary: str, command: list[object], size: int, model: str, **variables: str) -> Run:
    return run(binary, *command, size, "--model", model, "--no-cache", "--json", **variables)


def seconds(runs: list[Run]) -> float:
    return float(median(each.result.get("scoring_seconds") or each.result["scoring_s"] for each in runs))


def gguf_file(shared: Path, model: str) -> Path:
    path = ROOT / "target" / f"{Path(model).name}.f32.gguf"
    if not path.exists():
        subprocess.run([sys.executable, shared / "bench/to_gguf.py", model, path], check=True, capture_output=True)
    return path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shared", type=Path, help="the folder with bench/ and data/")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=FLOORS, default=list(FLOORS))
    arguments = parser.parse_args()
    binary, peak_program, met = build("--bin", "evaltest"), build("--bench", "peak"), True
    print("| workload | evaltest | lm-eval | ratio | peak GFLOP/s | of the floor | memory | lm-eval's | AVX2 only |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    against_llama = ["\n| workload on SmolLM2 | evaltest | llama.cpp | ratio | memory |\n|---|--:|--:|--:|--:|"]
    for name in arguments.only:
        model, size, command = workloads(arguments.shared / "data")[name]
        (teraflop, target), (smol_size, flags) = FLOORS[name], LLAMA_CPP[name]
        smol, bench = model if model.startswith(SMOL) else SMOL, arguments.shared / "bench"
        llama = [bench / "llama_peer.py", name, smol, gguf_file(arguments.shared, smol), "--limit", smol_size, *flags]
        steps = {
            "peak": partial(run, peak_program),
            "own": partial(ours, binary, command, size, model),
            "lm-eval": partial(run, sys.executable, bench / "peers.py", name, "lm-eval"),
            "llama.cpp": partial(run, sys.executable, *llama),
        }
        if model != smol:
            steps["smol"] = partial(ours, binary, command, smol_size, smol)
        if "avx512f" in Path("/proc/cpuinfo").read_text():
            steps["avx2"] = partial(ours, binary, command, size, model, EVALTEST_KERNELS="avx2")
        # Taking turns spreads a busy neighbour's effect over all of them.
        rounds = [{label: step() for label, step in steps.items()} for _ in range(arguments.runs)]
        peaks, own, peer, llama_cpp, own_smol, avx2 = (
            [each.get(label, each["own"]) for each in rounds]
            for label in ("peak", "own", "lm-eval", "llama.cpp", "smol", "avx2")
        )
        peak, ratio = median(each.result for each in peaks), seconds(peer) / seconds(own)
        memory, peer_memory, smol_memory = (max(each.peak_mb for each in runs) for runs in (own, peer, own_smol))
        print(
            f"| `{name}` | {seconds(own):.1f} s | {seconds(peer):.1f} s | {ratio:.1f} | {peak:.0f} "
            f"| {1000 * teraflop / peak / seconds(own):.0%} | {memory} MB | {peer_memory} MB | {seconds(avx2):.1f} s |",
            flush=True,
        )
        lead = seconds(llama_cpp) / seconds(own_smol)
        times = f"{seconds(own_smol):.1f} s | {seconds(llama_cpp):.1f} s"
        against_llama.append(f"| `{name}`, {smol_size} | {times} | {lead:.2f} | {smol_memory} MB |")
        met &= ratio >= target and lead >= LLAMA_CPP_TARGET and max(memory, smol_memory) < MEMORY_TARGET_MB
    print(*against_llama, "\nEvery target is met." if met else "\nA target is missed.", sep="\n")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
