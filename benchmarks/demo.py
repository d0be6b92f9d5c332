"""The demo at its full size, held to what the README shows of it. It exits with 1 on a miss."""

import sys
from tempfile import TemporaryDirectory

import invdiff

with TemporaryDirectory() as folder:
    metrics = invdiff.demo(out=f"{folder}/demo").evaluation.metrics
bias, fidelity = metrics["bias_background"], metrics["prompt_fidelity"].after
print(f"Bias {bias.before:.2f} before and {bias.after:.2f} after, with a fidelity of {fidelity:.2f}.")
sys.exit(not (bias.before > 0.85 and bias.after < 0.08 and fidelity > 0.88))
