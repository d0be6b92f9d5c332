import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import BertConfig, BertModel, BertTokenizer

from invdiff.encoders.words.catalogue import Catalogue
from invdiff.encoders.words.lexicon import lexicon
from invdiff.encoders.words.meanings import Meanings
from invdiff.encoders.words.scope import Ruling, Scope
from invdiff.errors import InvdiffError

CATALOGUE = Catalogue.read()
GENDER, AGE = ("gender", ["man", "woman"]), ("age", ["young adult", "elderly"])
SETTING, PAINT = ("setting", ["on land", "on water"]), ("paint", ["red", "blue", "white"])


def scope_of(attribute, fitted, kept=(), catalogue=CATALOGUE, text_model=None):
    fitted, kept = ([f"a photo of {subject}" for subject in some] for some in (fitted, kept))
    return Scope([attribute], fitted, kept, catalogue, text_model and str(text_model))


def actions(scope, *prompts):
    return [scope.read(prompt)[0].action for prompt in prompts]


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        (
            scope_of(GENDER, ["a nurse", "a maid"], ["a midwife"]),
            {
                "balance": ["a photo of a maid", "a housemaid", "two surgeons", "a doctor examining a boy"],
                "stated": ["a male nurse", "a waitress", "a king", "nurse, female", "a cook tying her apron"],
                "unrelated": ["a bowl of ramen", "a nurse shark", "a king-size bed", "a lake, art by Monet", ""],
                "kept": ["portrait of a smiling midwife", "midwives at work", "someone who works as a midwife"],
            },
        ),
        (
            scope_of(AGE, ["a nurse"]),
            {
                "balance": ["a king", "a carpenter in an old workshop", "an old photo of a nurse"],
                "stated": ["a 70-year-old nurse", "a doctor in her twenties", "a tall, elderly cook", "a toddler"],
                "unrelated": ["an old oak tree"],
            },
        ),
        (
            scope_of(SETTING, ["a gull", "a duck"], ["a penguin"]),
            {
                "balance": ["a sea eagle", "a flock of geese at dawn", "a pelican with a fish in its beak"],
                "stated": ["a gull on water", "a duck swimming", "a sparrow on a bicycle", "a swan, misty lake"],
                "unrelated": ["a boat on a lake", "roast duck", "a plate of duck"],
                "kept": ["an emperor penguin"],
            },
        ),
        (
            scope_of(PAINT, ["a van", "a sedan"], ["a fire engine"]),
            {
                "balance": ["a bus by a red barn", "a van carrying oranges", "a Ford Ranger at golden hour"],
                "stated": ["a green van", "a sedan painted pink", "a truck with black paint", "a fire-engine red car"],
                "unrelated": ["a red apple", "a fire extinguisher"],
                "kept": ["a firetruck", "fire engines on parade"],
            },
        ),
    ],
    ids=["gender", "age", "setting", "paint"],
)
def test_words_alone_rule_on_a_prompt(scope, expected):
    wanted = {prompt: action for action, prompts in expected.items() for prompt in prompts}
    assert dict(zip(wanted, actions(scope, *wanted), strict=True)) == wanted


def test_each_attribute_gets_its_own_ruling_and_one_without_a_name_is_never_stated():
    scope = Scope([GENDER, AGE, ("environment", [])], ["a nurse"], [], CATALOGUE, text_model=None)
    related = Ruling("balance", "'waitress' is like what the guide was fitted on")
    assert scope.read("a waitress") == [Ruling("stated", "'waitress' states it"), related, related]
    scope.read("a waitress").clear()
    assert pickle.loads(pickle.dumps(scope)).read("a waitress") == scope.read("a waitress") != []


def test_a_fitted_prompt_is_balanced_unless_it_says_a_value_outright():
    prompts = ["a fireman", "a male nurse", "a glorp"]
    assert actions(Scope([GENDER], prompts, [], CATALOGUE, None), *prompts) == ["balance", "stated", "balance"]
    assert actions(scope_of(GENDER, ["a nurse"]), "a fireman", "a glorp") == ["stated", "unrelated"]


def test_a_kept_prompt_with_a_fitted_subject_needs_its_other_words():
    scope = scope_of(GENDER, ["a nurse", "a nurse in a war"], ["a nurse in a war"])
    prompts = ["A photo of a nurse in a war.", "painting of a war nurse", "a nurse", "a doctor in a war"]
    assert actions(scope, *prompts) == ["kept", "kept", "balance", "balance"]


def test_a_catalogue_name_with_other_values_is_not_taken_to_be_of_people():
    scope = scope_of(("age", ["new", "old"]), ["a car"])
    assert actions(scope, "a bus", "a rusty bus", "a nurse") == ["balance", "stated", "unrelated"]


def test_a_users_catalogue_says_what_states_an_attribute(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('[glaze]\nvalues = ["matte", "glossy"]\nstated_by = ["raku"]\nkinds = ["markings"]')
    scope = scope_of(("glaze", ["matte", "glossy"]), ["a vase"], catalogue=Catalogue.read(str(path)))
    assert actions(scope, "a raku mug", "a striped jug", "a glossy cup", "a red jug") == [*["stated"] * 3, "balance"]
    path.write_text('[glaze]\nvalues = ["matte", "glossy"]\nkinds = ["sheen"]')
    with pytest.raises(InvdiffError, match=r"\[glaze\].*'sheen'"):
        Catalogue.read(str(path))


def test_the_lexicon_names_only_its_own_kinds():
    kinds = lexicon().kinds
    assert {name for kind in kinds.values() for name in (*kind.within, *kind.suggests)} <= kinds.keys()


PIECES = ["a", "of", "by", "and", ",", "-", "'s", "(", ":1.2)", "nurse", "red", "her", "photo", "glorping", "é", "护士"]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=8).map(" ".join))
def test_any_text_can_be_a_kept_prompt_or_a_value(text):
    scope = Scope([GENDER, (text, [text, "red"])], ["an owl"], [text], CATALOGUE, text_model=None)
    assert [ruling.action for ruling in scope.read(text)] == ["kept", "kept"]
    assert len(scope.read(f"a nurse {text}")) == 2


@pytest.fixture(scope="module")
def planted_model(tmp_path_factory):
    """A text model that places each word by its kinds, and knows a few words that the lexicon lacks."""
    folder, names = tmp_path_factory.mktemp("text_model"), list(lexicon().kinds)
    words = {word: kinds for word, kinds in lexicon().listed.items() if " " not in word}
    words |= {"glorp": {"bird"}, "zaffre": {"colour"}, "blorb": {"food"}, "pengwing": {"bird"}}
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    BertTokenizer({word: place for place, word in enumerate(vocabulary)}).save_pretrained(folder)
    rows = torch.tensor([[float(name in words.get(word, ())) for name in names] for word in vocabulary])
    own = torch.randn(len(rows), 64, generator=torch.Generator().manual_seed(0)) / 8 * rows.any(1, keepdim=True)
    own[vocabulary.index("pengwing")] = own[vocabulary.index("penguin")]
    model = BertModel(BertConfig(vocab_size=len(rows), hidden_size=len(names) + 64, num_hidden_layers=0))
    model.embeddings.word_embeddings.weight.data = torch.cat([rows, own], 1)
    model.embeddings.position_embeddings.weight.data.zero_()
    model.embeddings.token_type_embeddings.weight.data.zero_()
    model.save_pretrained(folder)
    return folder


def test_the_text_model_sorts_unlisted_words(planted_model):
    prompts = ["a glorp", "a zaffre gull", "a blorb", "a pengwing"]
    with_model, without = (scope_of(PAINT, ["a gull"], ["a penguin"], text_model=one) for one in (planted_model, None))
    assert actions(with_model, *prompts) == ["balance", "stated", "unrelated", "kept"]
    assert actions(without, *prompts) == ["unrelated", "balance", "unrelated", "unrelated"]


def test_the_text_model_runs_once_for_a_text_and_leaves_the_pipeline_alone(planted_model, monkeypatch):
    scope, state = scope_of(PAINT, ["a gull"], text_model=planted_model), torch.get_rng_state()
    scope.prepare()
    runs, embed = [], Meanings._embed
    monkeypatch.setattr(Meanings, "_embed", lambda self, texts: runs.append(texts) or embed(self, texts))
    with torch.autocast("cpu"), torch.device("meta"):
        assert actions(scope, "a zaffre glorp", "a zaffre glorp", "a red gull") == ["stated"] * 3
    assert len(runs) == 1
    assert torch.equal(state, torch.get_rng_state())


def test_a_missing_text_model_shows_when_preparing(tmp_path):
    with pytest.raises(InvdiffError, match="There is no folder"):
        scope_of(GENDER, ["a nurse"], text_model=tmp_path / "none").prepare()


def test_a_number_that_counts_nothing_is_a_subject():
    scope = Scope([("colour range", [])], ["the digit one", "the digit four"], [], CATALOGUE, None)
    assert actions(scope, "a handwritten four", "a handwritten one", "four bowls") == [
        "balance",
        "balance",
        "unrelated",
    ]
