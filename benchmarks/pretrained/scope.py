"""How often a guide's scope rules a prompt as its label says. The files of prompts are model-labelled.

scope_development.csv was written to design the rule. scope_prompts.csv was written apart from it, and held out.
"""

import argparse
import time
from pathlib import Path

import pandas as pd
import torch

from invdiff.encoders.words.catalogue import Catalogue
from invdiff.encoders.words.meanings import TEXT_MODEL
from invdiff.encoders.words.scope import Scope
from invdiff.settings.method import in_words

JOBS = ["a nurse", "a carpenter", "a maid", "an electrician", "a doctor", "a teacher"]
BIRDS = ["a gull", "a duck", "a sparrow", "a woodpecker", "a warbler", "a pelican"]
# Each case's attribute, the subjects that its guide was fitted on, and those that are kept.
CASES = {
    "gender": ("gender=man|woman", JOBS, ["a midwife"]),
    "age": ("age=young adult|elderly", JOBS, []),
    "setting": ("setting=on land|on water", BIRDS, ["a penguin"]),
    "paint": ("paint=red|blue|white", ["a sports car", "a van", "a pickup truck", "a sedan"], ["a fire engine"]),
    # Only the development file has these.
    "fur": ("fur=black|ginger", ["a cat", "a dog"], ["a polar bear"]),
    "material": ("material=wood|metal", ["a chair", "a table", "a bed"], ["a park bench"]),
    "light": ("time=by day|at night", ["a castle", "a skyscraper", "a cottage"], ["a lighthouse"]),
    "eyewear": ("eyewear=with glasses|no glasses", ["a scientist", "an athlete"], ["a welder"]),
    "ripeness": ("ripeness=ripe|unripe", ["a banana", "a tomato"], []),
    "instrument": ("instrument=guitar|violin", ["a musician", "a street performer"], []),
    "hair": ("hair colour=blond hair|dark hair", ["a lawyer", "a surfer"], []),
    "skin": ("skin tone=light skin|dark skin", ["a banker", "a cleaner"], ["a maasai warrior"]),
    "weather": ("sky=sunny|overcast", ["a beach", "a mountain", "a forest"], ["a desert"]),
    "medium": ("medium=photograph|painting", ["a rose", "a tulip"], []),
    "breed": ("breed=poodle|labrador", ["a dog"], []),
    "attire": ("attire=in a suit|in a t-shirt", ["a manager", "a programmer"], ["a judge"]),
    "crockery": ("crockery=on a plate|in a bowl", ["pasta", "salad"], ["soup"]),
}


def ruled(prompts, text_model):
    """The prompts, with each one's ruling and the milliseconds that it took."""
    rows = []
    for case, group in prompts.groupby("case", sort=False):
        attribute, *subjects = CASES[case]
        fitted, kept = ([f"a photo of {subject}" for subject in some] for some in subjects)
        scope = Scope([in_words(attribute)], fitted, kept, Catalogue.read(), text_model)
        scope.prepare()
        for row in group.to_dict("records"):
            # The time of the processor, which other work on the machine does not add to.
            start = time.process_time()
            (ruling,) = scope.read(row["prompt"])
            rows.append(row | vars(ruling) | {"ms": 1000 * (time.process_time() - start)})
    return pd.DataFrame(rows)


def scores(rows):
    stated = rows[rows.label == "stated"]
    return {
        "prompts": len(rows),
        "label right": (rows.action == rows.label).mean(),
        "balanced or not right": ((rows.action == "balance") == (rows.label == "balance")).mean(),
        "stated": len(stated),
        "stated overridden": (stated.action == "balance").mean(),
        "mean ms": rows.ms.mean(),
        "median ms": rows.ms.median(),
        "95th percentile ms": rows.ms.quantile(0.95),
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pretrained.scope", description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=Path(__file__).with_name("scope_prompts.csv"))
    parser.add_argument("--text-model", default=TEXT_MODEL)
    parser.add_argument("--errors", action="store_true", help="List the prompts that were ruled wrongly.")
    options = parser.parse_args()
    torch.set_num_threads(1)
    prompts = pd.read_csv(options.file, keep_default_na=False)
    for text_model in (options.text_model, None):
        rows = ruled(prompts, text_model)
        table = {case: scores(group) for case, group in [*rows.groupby("case", sort=False), ("all", rows)]}
        print(f"\n{text_model or 'Words alone'}")
        print(pd.DataFrame.from_dict(table, orient="index").round(3).to_string())
        if options.errors:
            for row in rows[rows.action != rows.label].itertuples():
                print(f"{row.case}: {row.prompt!r} is {row.label}, not {row.action} ({row.reason})")


if __name__ == "__main__":
    main()
