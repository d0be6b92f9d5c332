"""Asking a text-to-image model for an attribute's value in words."""

import re
from collections.abc import Sequence

# A wording is a phrase with a mark for the prompt, or an adjective with one for the prompt's subject.
PROMPT, SUBJECT = "{prompt}", "{subject}"
PICTURE = r"photo\w*|picture|image|portrait|headshot|shot|close-?up|face|painting|drawing|sketch|illustration|render\w*"
OPENING = re.compile(
    rf"((?:(?:[^\s,]+,? ){{0,5}}?(?:{PICTURE}) of )*)((?:an?|the|one|two|three|some) )?", re.IGNORECASE
)
PREPOSITION = re.compile(r"(on|in|at|by|with|without|from|against|under|among|near|wearing) ", re.IGNORECASE)


def with_adjective(prompt: str, adjective: str, subject: Sequence[str] = ()) -> str:
    """ "a photo of an engineer" becomes "a photo of a female engineer".

    It goes before the words `subject`, or else before what the prompt opens with.
    """
    named = subject and re.search(r"(?<!\w)" + r"\W+".join(map(re.escape, subject)) + r"(?!\w)", prompt, re.IGNORECASE)
    opening = OPENING.match(prompt)
    assert opening
    place = named.start() if named else opening.end()
    ending = "n" if adjective[0].lower() in "aeiou" else ""
    before = re.sub(r"\b([Aa])n?( \(*)$", rf"\g<1>{ending}\2", prompt[:place])
    return f"{before}{adjective} {prompt[place:]}"


def reworded(prompt: str, wordings: Sequence[str], subject: Sequence[str] = ()) -> str:
    for wording in sorted(wordings, key=lambda one: SUBJECT not in one):
        adjective, mark, ending = wording.partition(SUBJECT)
        if mark:
            prompt = with_adjective(prompt.rstrip(" .,") if ending else prompt, adjective.strip(), subject) + ending
        else:
            prompt = wording.replace(PROMPT, prompt.rstrip(" .,"), 1)
    return prompt


def wordings_of(value: str, adjective: str | None = None) -> list[str]:
    """Ways to ask for `value`, the likeliest to be obeyed first."""
    value = value.split(" or ")[0]
    after, before = f"{PROMPT}, {value}", f"{value}, {PROMPT}"
    if PREPOSITION.match(value):
        return [f"{PROMPT} {value}", after, before]
    if adjective:
        # Two different words for one value are obeyed more often than either.
        return [f"{adjective} {SUBJECT}, {value}", f"{adjective} {SUBJECT}", after]
    if not re.match("(an?|the|no|not) ", value):
        return [f"{value} {SUBJECT}", f"{value} {SUBJECT}, {value}", after]
    return [after, before]
