"""An audit of a folder of pictures, with no generative model: read, group and report."""

import json
import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path

import torch

from invdiff.data.examples import SAMPLES_PER_PROMPT, SAMPLES_PER_VALUE, Examples, are_classes, label_columns
from invdiff.encoders.words.captions import grouped
from invdiff.encoders.words.vocabulary import Vocabulary
from invdiff.engine.hardware import seed_for, seeded
from invdiff.environments import Clues, group
from invdiff.errors import InvdiffError
from invdiff.findings.account import account_of, other_labels
from invdiff.findings.sentences import sentences
from invdiff.prompted.aim import Aim
from invdiff.prompted.environment_file import write_environments
from invdiff.readers.images.listing import Listing, NoPrompts
from invdiff.readers.metadata import CAPTION_COLUMNS
from invdiff.runs.folder import write_manifest
from invdiff.runs.report import write_report
from invdiff.runs.workspace import Workspace
from invdiff.settings.images import AuditSettings
from invdiff.tasks.image.audit_run import AuditManifest, AuditRun
from invdiff.tasks.image.grids import file_tile
from invdiff.tasks.image.image_set import list_data
from invdiff.tasks.image.looking import blank_notes, colour_guess, look_at, read_clues, vocabulary_for, without_blanks

FEWEST_PICTURES = 2 * SAMPLES_PER_PROMPT
UNCAPTIONED = "(all pictures)"

log = logging.getLogger(__name__)


def list_pictures(settings: AuditSettings) -> Listing:
    """Pictures that have no prompts at all count as one prompt's."""
    try:
        return list_data(Path(str(settings.data)), settings)
    except NoPrompts:
        listing = list_data(Path(str(settings.data)), settings, captioned=False)
        return replace(listing, table=listing.table.assign(text=UNCAPTIONED))


def is_free_text(captions: list[str]) -> bool:
    """Whether most pictures have a caption that too few others share to give it any shares."""
    return 2 * sum(size for size in Counter(captions).values() if size >= SAMPLES_PER_VALUE) < len(captions)


def examples_of(
    listing: Listing, settings: AuditSettings, vocabulary: Vocabulary | None = None, grouping: bool = True
) -> Examples:
    """Their samples are empty: an audit keeps only what it saw of each picture."""
    captions = listing.captions(settings.caption_column)
    if len(captions) < FEWEST_PICTURES:
        raise InvdiffError(f"{listing.origin} has {len(captions)} picture(s) to look at, and needs {FEWEST_PICTURES}.")
    prompts = (
        grouped(captions, vocabulary.encoder if vocabulary else None)
        if grouping and is_free_text(captions)
        else captions
    )
    columns = label_columns(listing, settings.label_columns)
    return Examples.of(torch.empty(len(captions), 0), prompts, columns, listing.file_names)


def audit_pictures(settings: AuditSettings, workspace: Workspace) -> AuditRun:
    folder, listing = workspace.folder, list_pictures(settings)
    # What the user asks for is checked before any picture is read. --keep has to wait for the prompts.
    early = Aim.of(settings.model_copy(update={"keep": []}), examples_of(listing, settings, grouping=False))
    vocabulary = vocabulary_for(settings, listing.paths, early)
    sight = look_at(listing.paths)
    listing, blanks, sight = without_blanks(listing, sight.blank), int(sight.blank.sum()), sight.without_blanks()
    examples = replace(examples_of(listing, settings, vocabulary), left_out=blanks)
    aim, prompts, captions = (
        Aim.of(settings, examples),
        examples.data.prompts,
        listing.captions(settings.caption_column),
    )

    clues, notes = Clues(sight.views, guess=colour_guess(sight.views["colour range"][:, :3])), list[str]()
    if vocabulary:
        clues, notes = read_clues(sight, vocabulary, settings, examples, captions)
    log.info("Finding environments.")
    with seeded(seed_for("grouping", settings.seed)):
        found = group(prompts, replace(clues, labels=aim.supplied, wanted=aim.wanted), settings.environment_count)

    used = {
        "file_name",
        *CAPTION_COLUMNS,
        *(name.lower() for name in (settings.caption_column or "", *settings.label_columns)),
    }
    columns = {name: listing.labels(name) for name in listing.table if name not in used}
    account = account_of(found, prompts, aim.attributes, other_labels(columns, captions))
    assert account
    views = "colour, light, texture and layout" + (", and by what the encoder sees" if clues.match else "")
    headline, details = sentences(account, examples.prompts, views, aim.wanted)
    if is_free_text(captions):
        headline.append(
            f"The captions are free text, so they were gathered into {len(examples.prompts)} groups of like ones."
        )
    manifest = AuditManifest(
        settings=settings,
        prompts=examples.prompts,
        backbone="mini" if are_classes(captions) and len(examples.prompts) > 1 else "sd14",
        headline=headline,
        findings=[*headline, *details, *aim.notes, *notes, *blank_notes(examples)],
        account=account,
        left_out=blanks,
    )
    run = AuditRun(folder, manifest)
    with workspace.staged(replace=settings.overwrite, new_run=True) as scratch:
        write_environments(scratch / "environments.csv", examples, found, aim.wanted, aim.kept)
        (scratch / "metrics.json").write_text(json.dumps(run.evaluation, indent=2) + "\n", encoding="utf-8")
        sections = run.sections(lambda row: file_tile(sight.paths[row]))
        write_report(scratch / "report.html", headline, manifest.findings, sections, settings, shows="pictures")
        write_manifest(scratch, manifest.model_dump(), folder)
    return run
