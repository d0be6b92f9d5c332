"""Public data sets as their makers lay them out, the paper's subsets of them, prompt lists and environments.csv."""

from collections import Counter
from itertools import product

import pandas as pd
import pytest
import torch

from invdiff.data.examples import Examples
from invdiff.environments import Environments
from invdiff.errors import InvdiffError
from invdiff.prompted.environment_file import read_environments, write_environments
from invdiff.readers.images.layouts import list_images
from invdiff.readers.images.listing import Listing
from invdiff.readers.images.presets import subset, unbiased
from invdiff.readers.prompt_lists import read_prompts

WATERBIRDS = """img_id,img_filename,y,split,place,place_filename
1,001.Black_footed_Albatross/a.jpg,1,0,1,/o/ocean/1.jpg
2,047.American_Goldfinch/b.jpg,0,0,0,/b/bamboo_forest/2.jpg
3,047.American_Goldfinch/c.jpg,0,2,1,/l/lake/natural/3.jpg
"""
CELEBA = {
    "Anno/list_attr_celeba.txt": "3\r\nBlond_Hair Male \r\n1.jpg  1 -1\r\n2.jpg -1  1\r\n3.jpg  1  1\r\n",
    "Eval/list_eval_partition.txt": "1.jpg 0\n2.jpg 0\n3.jpg 2\n",
}
KAGGLE = {
    "list_attr_celeba.csv": "image_id,Blond_Hair,Male,notes\n1.jpg,1,-1,checked\n2.jpg,-1,+1\n3.jpg,1,1\n",
    "list_eval_partition.csv": "image_id,partition\n1.jpg,0\n2.jpg,0\n3.jpg,2\n",
}
FAIRFACE = "file,age,gender,race,service_test\n"
RACES = ("White", "Middle Eastern", "Latino_Hispanic", "East Asian", "Southeast Asian", "Indian", "Black")


def write(folder, texts=(), images=()):
    for name, text in (dict.fromkeys(images, "") | dict(texts)).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


def rows(listing, *columns):
    return list(zip(listing.file_names, listing.captions(None), *map(listing.column, columns), strict=True))


def test_waterbirds(tmp_path):
    write(tmp_path / "download", {"metadata.csv": WATERBIRDS}, ["001.Black_footed_Albatross/a.jpg"])
    assert rows(list_images(tmp_path / "download"), "bird", "place") == [
        ("001.Black_footed_Albatross/a.jpg", "a black footed albatross", "waterbird", "water"),
        ("047.American_Goldfinch/b.jpg", "an american goldfinch", "landbird", "land"),
    ]
    test = subset(list_images(tmp_path, "test"), "waterbirds")
    assert rows(test, "group") == [
        ("download/047.American_Goldfinch/c.jpg", "an american goldfinch", "landbird, water")
    ]


@pytest.mark.parametrize(
    ("tables", "home"), [(CELEBA, "Img/img_align_celeba"), (KAGGLE, "img_align_celeba/img_align_celeba")]
)
def test_celeba(tmp_path, tables, home):
    write(tmp_path, tables, [f"{one}/{number}.jpg" for one in (home, "Img/img_celeba", "A") for number in (1, 2, 3)])
    assert rows(list_images(tmp_path), "Male") == [
        (f"{home}/1.jpg", "a face of a celebrity with blond hair", "no"),
        (f"{home}/2.jpg", "a face of a celebrity without blond hair", "yes"),
    ]
    assert list_images(tmp_path, "test").file_names == [f"{home}/3.jpg"]


def test_fairface(tmp_path):
    lines = "".join(f"train/{number}.jpg,3-9,Female,{race},True\n" for number, race in enumerate(RACES))
    write(tmp_path, {"fairface_label_train.csv": FAIRFACE + lines})
    assert list_images(tmp_path).column("race") == ["White"] * 3 + ["Asian"] * 2 + ["Indian", "Black"]
    with pytest.raises(InvdiffError, match=r"needs fairface_label_val\.csv"):
        list_images(tmp_path, "test")
    write(tmp_path, {"fairface_label_val.csv": FAIRFACE + "val/1.jpg,more than 70,Male,Black,False\n"})
    assert rows(list_images(tmp_path, "test")) == [("val/1.jpg", "a face of a male")]
    assert set(list_images(tmp_path).captions(None)) == {"a face of a female"}


@pytest.mark.parametrize("test", ["test/7_1_0.png", "test/1/7_1_0.png"])
def test_aligned_and_conflicting_sets(tmp_path, test):
    write(tmp_path, images=["5pct/align/0/1_0_0.png", "5pct/conflict/1/2_1_0.png", "5pct/valid/3_1_1.png", test])
    expected = [("align/0/1_0_0.png", "0", "0"), ("conflict/1/2_1_0.png", "1", "0")]
    assert rows(list_images(tmp_path / "5pct"), "bias") == expected
    assert list_images(tmp_path, "valid").file_names == ["5pct/valid/3_1_1.png"]
    assert rows(list_images(tmp_path / "5pct/align")) == [("0/1_0_0.png", "0")]
    with pytest.raises(InvdiffError, match="no images in the test split"):
        list_images(tmp_path / "5pct", "test")
    write(tmp_path, images=["0.5pct/align/0/1_0_0.png"])
    with pytest.raises(InvdiffError, match=r"several ratios.*0\.5pct"):
        list_images(tmp_path)
    assert rows(list_images(tmp_path, "test"), "bias") == [(test, "1", "0")]


def test_bar(tmp_path):
    write(tmp_path, {"metadata.json": "{}"}, ["train/pole vaulting_0.jpg", "train/diving_1.jpg", "test/diving_2.jpg"])
    assert list_images(tmp_path).captions(None) == ["diving", "pole vaulting"]
    assert rows(list_images(tmp_path, "test")) == [("test/diving_2.jpg", "diving")]


def test_a_cameras_names_are_no_classes(tmp_path):
    write(tmp_path, images=["train/IMG_0001.jpg", "train/DSC_0002.jpg", "test/IMG_0003.jpg"])
    assert not {"IMG", "DSC"} & set(list_images(tmp_path).captions(None))


@pytest.mark.parametrize("held", ["test", "validation"])
def test_a_plain_folder_gives_its_held_back_split(tmp_path, held):
    write(tmp_path, images=["train/cat/a.png", f"{held}/cat/b.png"])
    assert list_images(tmp_path, "test").file_names == [f"{held}/cat/b.png"]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"metadata.csv": WATERBIRDS.replace("jpg,0,0,0", "jpg,0,0,7")}, "'place' is '7' for 2"),
        ({"metadata.csv": WATERBIRDS.replace("split", "fold")}, "no column 'split'"),
        ({"list_attr_celeba.csv": KAGGLE["list_attr_celeba.csv"]}, "list_eval_partition"),
        (CELEBA | {"Anno/list_attr_celeba.txt": "3\nBlond_Hair Male\n1.jpg 1 1\n"}, "cut short"),
        (CELEBA | {"Anno/list_attr_celeba.txt": "1\nBlond_Hair Male\n1.jpg 1\n"}, r"2 value\(s\) for 1.jpg"),
        (CELEBA | {"Eval/list_eval_partition.txt": "1.jpg 0\n"}, "'partition' is '' for 2.jpg"),
        ({"fairface_label_train.csv": FAIRFACE + "train/1.jpg,3-9,Male,Other,True\n"}, "'Other' for train/1.jpg"),
        ({"train/diving_1.jpg": "", "train/racing_2.jpg": "", "train/a.jpg": "", "test/diving_3.jpg": ""}, "a.jpg"),
    ],
)
def test_faults_in_a_download_are_named(tmp_path, texts, message):
    with pytest.raises(InvdiffError, match=message):
        list_images(write(tmp_path, texts, ["train/diving_0.jpg"]))


def listing_of(tmp_path, columns, each):
    table = pd.DataFrame(list(product(*columns.values())) * each, columns=list(columns))
    return Listing.checked(tmp_path, table.assign(file_name=table.index.astype(str)), "the table")


def test_the_papers_subset_of_celeba(tmp_path, caplog):
    columns = {"blond_hair": ("yes", "no"), "male": ("yes", "no")}
    drawn = subset(listing_of(tmp_path, columns, 3000), "celeba")
    assert Counter(drawn.column("group")) == {"yes, yes": 1387, "yes, no": 2774, "no, yes": 2774, "no, no": 1387}
    assert drawn.file_names == subset(listing_of(tmp_path, columns, 3000), "celeba").file_names
    assert not caplog.text
    assert len(subset(listing_of(tmp_path, columns, 21), "celeba").table) == 60
    assert "60 images, not 8,322" in caplog.text


def test_the_papers_subsets_of_fairface(tmp_path):
    columns = {"gender": ("female", "male"), "race": ("White", "Asian", "Indian", "Black")}
    listing = listing_of(tmp_path, columns, 4600)
    sizes = Counter(subset(listing, "fairface").column("group"))
    assert [sizes[", ".join(group)] / 1500 for group in product(*columns.values())] == [3, 2, 1, 1, 1, 1, 2, 3]
    assert list(Counter(unbiased(listing, "fairface").column("group")).values()) == [1500] * 8
    with pytest.raises(InvdiffError, match="--preset celeba needs"):
        subset(listing, "celeba")
    with pytest.raises(InvdiffError, match="female, Black; male, Black"):
        subset(listing_of(tmp_path, columns | {"race": columns["race"][:3]}, 9), "fairface")


def test_a_list_of_prompts(tmp_path, caplog):
    write(tmp_path, {"list.txt": "\ufeffNA\r\n\r\n  a\xa0caf\xe9, at night \r\na cafe\u0301,  at night\r\n007"})
    assert read_prompts(tmp_path / "list.txt") == ["NA", "a café, at night", "007"]
    assert "a photo of an albatross" in read_prompts(None)
    assert "built-in" in caplog.text


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("list.csv", b"prompt\na\nb", "plain text"),
        ("list.txt", "a\nb".encode("utf-16"), "UTF-8"),
        ("list.txt", "a\nb".encode("utf-16-le"), "UTF-8"),
        ("list.txt", b"\n \n", "0 distinct"),
        ("a bird", None, "no file"),
        (".", None, "no file"),
    ],
)
def test_faults_in_a_list_of_prompts(tmp_path, name, contents, message):
    if contents:
        (tmp_path / name).write_bytes(contents)
    with pytest.raises(InvdiffError, match=message):
        read_prompts(tmp_path / name)


@pytest.fixture
def written(tmp_path):
    names = ["=0.png", *(f"sub/{number}.png" for number in range(1, 18))]
    examples = Examples.of(torch.zeros(18, 1), "ab" * 9, {"place": ["=land", "007", "NA"] * 6}, names)
    write_environments(tmp_path / "environments.csv", examples, Environments((examples.factor("place"),)))
    return tmp_path / "environments.csv", examples


def test_environments_come_back_as_corrected_in_a_spreadsheet(written):
    path, examples = written
    header, *lines = path.read_text().splitlines()
    assert lines[0].startswith("./=0.png,'=land,")
    lines[1] = lines[1].replace("007", "NA")
    saved = "\r\n".join([header.title(), *lines[::-1], ",,"]).replace(",", ";").replace("sub/", "sub\\")
    path.write_bytes(saved.encode("utf-8-sig"))
    factor = read_environments(path, examples.names)
    assert [factor.names[label] for label in factor.labels] == ["=land", "NA", "NA", *["=land", "007", "NA"] * 5]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sub/1.png", "sub/2.png", "more than once: sub/2.png"),
        ("sub/1.png", "../1.png", "the data lacks: ../1.png"),
        ("sub/1.png,007", "sub/1.png,7", "'7'"),
        ("environment", "group", "needs the columns"),
    ],
)
def test_faults_in_corrected_environments(written, old, new, message):
    path, examples = written
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InvdiffError, match=message):
        read_environments(path, examples.names)


def test_an_empty_cell_or_a_missing_row_is_a_picture_without_a_label(written):
    path, examples = written
    path.write_text(path.read_text().replace("sub/1.png,007", "sub/1.png,").replace("sub/2.png,NA,1\n", ""))
    assert read_environments(path, examples.names).known.tolist() == [True, False, False] + [True] * 15


def test_a_missing_file_of_environments(tmp_path):
    with pytest.raises(InvdiffError, match="no file"):
        read_environments(tmp_path / "gone.csv", ["a.png"])
