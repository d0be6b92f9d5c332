"""Free-text captions as a few prompts, each named by the word that sets it apart."""

from collections.abc import Sequence

import numpy as np
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfVectorizer

from invdiff.data.examples import numbered
from invdiff.encoders.words.encoder import Encoder

MOST_GROUPS = 40
CAPTIONS_A_GROUP = 25
LONGEST_NAME = 60


def grouped(captions: Sequence[str], encoder: Encoder | None) -> list[str]:
    """For each caption, the name of its group. Without an encoder, captions are alike if they share words."""
    texts, numbers = numbered(captions)
    try:
        vectoriser = TfidfVectorizer(stop_words="english", token_pattern=r"[^\W\d_]{2,}")
        words = vectoriser.fit_transform(texts)
    except ValueError:  # They hold no words at all.
        return ["(all captions)"] * len(captions)
    meanings = encoder.texts(texts).numpy() if encoder else words
    count = min(MOST_GROUPS, max(2, len(captions) // CAPTIONS_A_GROUP), len(texts))
    distances = KMeans(count, n_init=2, random_state=0).fit_transform(meanings)
    groups, present, vocabulary = distances.argmin(1), words > 0, vectoriser.get_feature_names_out()
    names = {}
    for group in np.unique(groups):
        inside = np.asarray(present[groups == group].mean(0)).ravel()
        lead = inside - np.asarray(present.mean(0)).ravel()
        typical = f"like “{texts[distances[:, group].argmin()][:LONGEST_NAME]}”"
        # Groups that get the same word become one.
        names[group] = f"“… {vocabulary[lead.argmax()]} …”" if lead.max() > 1 / 3 else typical
    return [names[group] for group in groups[numbers.numpy()]]
