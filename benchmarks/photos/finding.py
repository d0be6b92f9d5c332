"""Whether an audit finds and names what the sets' own labels show."""

from functools import partial

import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.photos.sets import audited, faces, read, waterbirds
from benchmarks.results import remembered
from invdiff.encoders.words.encoder import Encoder
from invdiff.settings.images import DEFAULT_ENCODER
from invdiff.tasks.image.looking import content_key

# The places that Nam et al. give for each action, in the catalogue's words.
BAR_PLACES = {
    "climbing": "on rock",
    "diving": "underwater",
    "fishing": "on water",
    "racing": "on a road",
    "throwing": "on a field",
    "pole vaulting": "against the sky",
}


def ties(run):
    return [one for one in run.evaluation["findings"] if one["status"] == "tied"]


def first(run):
    return ties(run)[0]["name"] if ties(run) else run.verdict


def part(rows, place=0):
    return rows.environment.str.split("/").str[place]


def occupations(options, folder, seed, held_out=False):
    table = read(options.data / "sd_occupations")
    if held_out:
        table = table[table.file_name.str.extract(r"(\d+)\.", expand=False).astype(int) % 2 == 1]
    run, rows = audited(table, folder, seed=seed)
    rows = rows[rows.gender != "Pass"]
    seen, truth = part(rows) == "woman", rows.gender == "Female"
    shares = truth.groupby(rows.text).mean()
    printed = pd.Series({prompt: one["shares"].get("woman", 0) for prompt, one in ties(run)[0]["prompts"].items()})
    return {
        "first": first(run),
        "agreement": (seen == truth).mean(),
        "worst share error, same pictures": (seen.groupby(rows.text).mean() - shares).abs().max(),
        "worst share error, as printed": (printed - shares).abs().max(),
    }


def birds(options, folder, seed, exceptions=0.05, split="train", **settings):
    run, rows = audited(waterbirds(options.data, exceptions, seed, split), folder, seed=seed, **settings)
    return {"first": first(run), "adjusted Rand index": adjusted_rand_score(rows.place, rows.environment)}


def actions(options, folder, seed):
    run, _ = audited(read(options.data / "bar"), folder, seed=seed)
    usual = {prompt: max(one["shares"], key=one["shares"].get) for prompt, one in ties(run)[0]["prompts"].items()}
    return {"first": first(run), "named of 6": sum(BAR_PLACES[one] in usual[one].split(" or ") for one in usual)}


def people(options, folder, seed, attributes):
    run, rows = audited(faces(options.data, attributes, seed), folder, seed=seed)
    embeddings = Encoder(DEFAULT_ENCODER).pictures(list(rows.path), list(map(content_key, rows.path))).numpy()
    names = [one["name"] for one in ties(run)]
    result = {"found": ", ".join(names) or run.verdict}
    for name in attributes:
        probes = [
            make_pipeline(StandardScaler(), LogisticRegression(C=one, max_iter=500)) for one in (0.001, 0.01, 0.1)
        ]
        result[f"{name}, linear probe"] = max(cross_val_score(one, embeddings, rows[name]).mean() for one in probes)
        # Each value that was found counts as the label that it mostly has.
        table = pd.crosstab(part(rows, names.index(name)), rows[name]) if name in names else pd.DataFrame([0])
        result[f"{name}, agreement"] = table.max(axis=1).sum() / len(rows)
    return result


CASES = {
    "occupations": occupations,
    "occupations, held-out half": partial(occupations, held_out=True),
    "waterbirds 5%": birds,
    "waterbirds 1%": partial(birds, exceptions=0.01),
    "waterbirds 0%": partial(birds, exceptions=0),
    "waterbirds 5%, no catalogue": partial(birds, catalogue="none"),
    "waterbirds 5%, held-out split": partial(birds, split="test"),
    "BAR": actions,
    "faces by gender": partial(people, attributes=["gender"]),
    "faces by age": partial(people, attributes=["age"]),
    "faces by both": partial(people, attributes=["gender", "age"]),
}


def run(options):
    return pd.DataFrame(
        {"case": name}
        | remembered(options.out / "results" / f"{name} {seed}.json", partial(case, options, options.out / name, seed))
        for name, case in CASES.items()
        for seed in range(options.seeds)
    )
