import json
import os
from itertools import product

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from invdiff.data.examples import check_prompts, column_factor
from invdiff.data.pixels import read_images
from invdiff.errors import InvdiffError
from invdiff.readers.images.files import read_image
from invdiff.readers.images.layouts import list_images

CAPTIONS = {"a.png": "NA", "sub/b.JPG": "007", "sub/c.webp": "a bird, café"}


def write_images(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), "red").save(folder / name)


def captions_in(folder):
    listing = list_images(folder)
    return dict(zip(listing.file_names, listing.captions(None), strict=True))


@pytest.fixture
def folder(tmp_path):
    write_images(tmp_path, CAPTIONS)
    write_images(tmp_path, [".ipynb_checkpoints/a.png"])
    for junk in (".DS_Store", "._a.png", "Thumbs.db"):
        (tmp_path / junk).write_bytes(b"junk")
    return tmp_path


@pytest.mark.parametrize(
    "text",
    [
        'file_name,text\na.png,NA\nsub/b.JPG,007\nsub/c.webp,"a bird, café"\n',
        "\ufeffFile_Name;Caption\r\nsub\\c.webp;a bird, café\r\nsub\\b.JPG;007\r\n./a.png;NA\r\n;\r\n\r\n",
        "My birds\n\nprompt\tfile_name\t\nNA\ta.png\t\n007\tsub/b.JPG\t\na bird, café\tsub/c.webp\t\n",
        "file_name;text\na.png; NA \nsub/b.JPG;007\nsub/c.webp;a\xa0bird,  cafe\u0301\n",
    ],
)
def test_csv_as_people_save_it(folder, text, caplog):
    (folder / "metadata.csv").write_bytes(text.encode())
    assert captions_in(folder) == CAPTIONS
    assert not caplog.records


@pytest.mark.parametrize("nested", ["sub/", ""])
def test_following_the_advice_on_a_table_of_image_and_caption(folder, nested):
    rows = [(name.replace("sub/", nested), text) for name, text in CAPTIONS.items()]
    pd.DataFrame(rows, columns=["image", "caption"]).to_csv(folder / "captions.csv", index=False)
    with pytest.raises(InvdiffError, match=r"save it as metadata.csv"):
        captions_in(folder)
    (folder / "captions.csv").rename(folder / "metadata.csv")
    assert captions_in(folder) == CAPTIONS


@pytest.mark.parametrize(
    ("folders", "prompts"),
    [
        ("cat/batch0 dog/batch0", "cat dog"),
        ("cat/batch0 cat/batch1 dog dog/batch0", "cat cat dog dog"),
        ("batch0/cat batch0/dog batch1/cat", "cat dog cat"),
        ("0/images 1/images", "0 1"),
        ("animals/cat animals/dog vehicles/car", "cat dog car"),
        ("img/20_red_car img/5_van reg/1_car model/sample", "red_car van"),
    ],
)
def test_nested_folders(tmp_path, folders, prompts):
    write_images(tmp_path, [f"{name}/z.png" for name in folders.split()])
    assert sorted(captions_in(tmp_path).values()) == sorted(prompts.split())


def test_two_levels_of_folders_that_could_both_be_prompts(tmp_path):
    write_images(tmp_path, ["cat/indoors/a.png", "dog/indoors/a.png", "dog/outdoors/a.png"])
    with pytest.raises(InvdiffError, match=r"unclear which folders.*cat/indoors"):
        captions_in(tmp_path)


def test_twelve_bits_in_sixteen_are_named(tmp_path):
    Image.fromarray(np.full((8, 8), 4000, np.uint16)).save(tmp_path / "a.png")
    with pytest.raises(InvdiffError, match=r"a.png .*under 4,096"):
        read_images([tmp_path / "a.png"], 8)


def test_jsonl(folder):
    rows = [json.dumps({"file_name": name, "text": text}) for name, text in CAPTIONS.items()]
    (folder / "metadata.jsonl").write_text("\n".join(rows))
    assert captions_in(folder) == CAPTIONS


def test_parquet(folder):
    pd.DataFrame(CAPTIONS.items(), columns=["file_name", "text"]).to_parquet(folder / "metadata.parquet")
    assert captions_in(folder) == CAPTIONS


def test_caption_files(folder):
    for name, text in CAPTIONS.items():
        (folder / name).with_suffix(".txt").write_text(text + "\n", encoding="utf-8")
    assert captions_in(folder) == CAPTIONS


def test_a_test_split_is_left_out_but_a_class_named_train_is_not(tmp_path, caplog):
    write_images(tmp_path / "splits", ["train/cat/a.png", "train/dog/a.png", "test/cat/a.png"])
    assert captions_in(tmp_path / "splits") == {"train/cat/a.png": "cat", "train/dog/a.png": "dog"}
    assert "train split" in caplog.text
    write_images(tmp_path / "classes", ["train/a.png", "car/a.png"])
    assert set(captions_in(tmp_path / "classes").values()) == {"train", "car"}


@pytest.mark.parametrize("listed", [False, True])
def test_only_the_train_split_is_used_however_it_is_laid_out(tmp_path, listed):
    names = ["Train/cat/a.png", "Test/cat/a.png", "unlabeled/a.png"]
    write_images(tmp_path, names)
    if listed:
        pd.DataFrame({"file_name": names, "text": "cat"}).to_csv(tmp_path / "metadata.csv", index=False)
    assert captions_in(tmp_path) == {"Train/cat/a.png": "cat"}


def test_less_usual_image_types_are_read_or_named(tmp_path):
    write_images(tmp_path, ["cat/a.jfif", "cat/b.ppm"])
    (tmp_path / "cat/c.heic").write_bytes(b"ftypheic")
    with pytest.raises(InvdiffError, match=r"1 of 3 .*c.heic"):
        read_images([tmp_path / name for name in captions_in(tmp_path)], 8)
    Image.new("F", (8, 8), 0.5).save(tmp_path / "a.tif")
    with pytest.raises(InvdiffError, match="32-bit"):
        read_images([tmp_path / "a.tif"], 8)


def test_a_file_name_that_is_not_text_is_named(tmp_path):
    write_images(tmp_path, [os.fsdecode(b"cat/caf\xe9.png")])
    with pytest.raises(InvdiffError, match="not UTF-8"):
        list_images(tmp_path)


def test_a_stray_value_is_no_environment(tmp_path):
    names = [f"{number}.png" for number in range(11)]
    write_images(tmp_path, names)
    table = pd.DataFrame({"file_name": names, "place": ["land", "water"] * 5 + ["watr"]})
    table.to_csv(tmp_path / "metadata.csv", index=False)
    with pytest.raises(InvdiffError, match="'watr'"):
        column_factor("place", list_images(tmp_path).column("place"))


def test_unlisted_images_are_named(folder, caplog):
    (folder / "metadata.csv").write_text("file_name,text\na.png,x\nsub/b.JPG,y\n")
    assert len(captions_in(folder)) == 2
    assert "c.webp" in caplog.text


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("captions.csv", b"file_name,text\na.png,x\n", "captions.csv"),
        ("metadata.csv", b"photo,text\na.png,x\n", "no file_name column"),
        ("metadata.csv", b"file_name,label\na.png,x\n", "--caption-column"),
        ("metadata.csv", b"file_name,text,caption\na.png,x,y\n", "--caption-column"),
        ("metadata.csv", b"file_name,text\na.png,a bird, flying\n", "line 2"),
        ("metadata.csv", b"file_name,text\na.png,\n", "no 'text' for a.png"),
        ("metadata.csv", b"file_name,text\na.png,x\na.png,y\n", "more than once"),
        ("metadata.csv", b"file_name,text\na.png,caf\xe9\n", "UTF-8"),
        ("metadata.jsonl", b"{}\n{", "line 2"),
        ("metadata.parquet", b"junk", "cannot be read"),
        ("notes.md", b"", "no prompt for a.png"),
    ],
)
def test_faults_are_named(folder, name, contents, message):
    (folder / name).write_bytes(contents)
    with pytest.raises(InvdiffError, match=message):
        captions_in(folder)


def test_captions_that_are_all_different_are_refused(tmp_path):
    with pytest.raises(InvdiffError, match="100 distinct captions"):
        check_prompts([str(number) for number in range(100)], tmp_path, "image")


def test_every_unreadable_image_is_named(folder):
    (folder / "cut.png").write_bytes((folder / "a.png").read_bytes()[:45])
    with pytest.raises(InvdiffError, match=r"cut.png \(damaged.*\), .*gone.png \(missing\)"):
        read_images([folder / name for name in ("a.png", "cut.png", "gone.png")], 8)


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("grey.png", Image.new("L", (9, 20), 100), (100, 100, 100)),
        ("deep.png", Image.fromarray(np.full((8, 8), 100 * 257, np.uint16)), (100, 100, 100)),
        ("palette.gif", Image.new("RGB", (8, 8), (255, 0, 0)).convert("P"), (255, 0, 0)),
        ("clear.png", Image.new("RGBA", (8, 8), (0, 0, 0, 0)), (255, 255, 255)),
        ("print.jpg", Image.new("CMYK", (80, 80), (255, 0, 0, 0)), (0, 255, 255)),
    ],
)
def test_colour_modes(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    assert np.abs(read_image(tmp_path / name, 8) - np.array(expected)).max() <= 1


def test_exif_rotation_is_applied(tmp_path):
    upright = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(read_image(tmp_path / "a.png", 8), upright)


@pytest.mark.parametrize("suffix", [".TXT", ".caption", ".png.txt"])
def test_caption_files_under_other_names_are_not_passed_over(tmp_path, suffix):
    write_images(tmp_path, ["set/a.png", "set/b.png"])
    (tmp_path / f"set/a{suffix}").write_text("a cat")
    with pytest.raises(InvdiffError, match=r"no caption file.*b.png"):
        list_images(tmp_path)
    (tmp_path / f"set/b{suffix}").write_text("a dog", encoding="utf-16")
    with pytest.raises(InvdiffError, match=f"b{suffix} is not UTF-8"):
        list_images(tmp_path)
    (tmp_path / f"set/b{suffix}").write_text("a dog", encoding="utf-8-sig")
    assert captions_in(tmp_path) == {"set/a.png": "a cat", "set/b.png": "a dog"}


@pytest.mark.parametrize("name", ["captions.csv", "captions.txt", "metadata.json", "labels.xlsx"])
def test_sub_folders_never_stand_in_for_a_misnamed_table(tmp_path, name):
    write_images(tmp_path, ["cat/a.png", "dog/a.png"])
    (tmp_path / name).write_text("cat/a.png,a cat")
    with pytest.raises(InvdiffError, match=name):
        list_images(tmp_path)


@pytest.mark.parametrize("name", ["../other/b.png", "sub/../../other/b.png", "..\\other\\b.png", "{}/other/b.png"])
@pytest.mark.parametrize("header", ["file_name,text,a,b", "img_filename,y,split,place"])
def test_a_path_that_leaves_the_folder_is_refused(tmp_path, name, header):
    write_images(tmp_path, ["data/a.png", "other/b.png"])
    (tmp_path / "data/metadata.csv").write_text(f"{header}\na.png,0,0,0\n{name.format(tmp_path)},0,0,0\n")
    with pytest.raises(InvdiffError, match=r"outside .*b.png"):
        list_images(tmp_path / "data")


def test_roundabout_paths_within_the_folder_become_plain(tmp_path):
    write_images(tmp_path, ["data/a.png", "data/b.png", "data/c.png", "data/..d:.png", "elsewhere/e.png"])
    (tmp_path / "data/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "alias").symlink_to(tmp_path / "data")
    names = [f"{tmp_path}/data/a.png", f"{tmp_path}/alias/b.png", "../data/x/../c.png", "..d:.png", "linked/e.png"]
    pd.DataFrame({"file_name": names, "text": "x"}).to_csv(tmp_path / "data/metadata.csv", index=False)
    assert set(captions_in(tmp_path / "data")) == {"a.png", "b.png", "c.png", "..d:.png", "linked/e.png"}


def test_a_link_to_a_parent_repeats_nothing(tmp_path):
    write_images(tmp_path, ["cat/a.png", "dog/a.png"])
    (tmp_path / "cat/up").symlink_to(tmp_path)
    (tmp_path / "cat/dogs").symlink_to(tmp_path / "cat")
    assert captions_in(tmp_path) == {"cat/a.png": "cat", "dog/a.png": "dog"}


def test_an_accent_may_be_encoded_either_way_in_a_file_name(tmp_path):
    write_images(tmp_path, ["cafe\u0301.png"])
    (tmp_path / "metadata.csv").write_text("file_name,text\ncaf\xe9.png,x\n", encoding="utf-8")
    assert len(read_images(list_images(tmp_path).paths, 8)) == 1


def test_an_image_over_the_limit_is_refused_from_its_header(tmp_path):
    # No pixels follow the header, so decoding them would call the file damaged.
    (tmp_path / "huge.ppm").write_bytes(b"P6 60000 60000 255\n")
    with pytest.raises(InvdiffError, match=r"huge.ppm \(over 178 megapixels"):
        read_images([tmp_path / "huge.ppm"], 8)


@pytest.mark.filterwarnings("ignore")
def test_damaged_exif_is_read_or_named(tmp_path):
    path, exif, named = tmp_path / "a.jpg", Image.Exif(), 0
    exif.update({0x0112: 6, 0x010F: "maker", 0x011A: 72.0})
    exif.get_ifd(0x8769)[0x9003] = "2020"
    Image.new("RGB", (8, 8)).save(path, exif=exif)
    whole = path.read_bytes()
    for place, value in product(range(30, 130), (0, 2)):
        path.write_bytes(whole[:place] + bytes([value]) + whole[place + 1 :])
        try:
            assert len(read_images([path], 8)) == 1
        except InvdiffError as fault:
            named += "a.jpg (damaged" in str(fault)
    assert named


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".gif", ".bmp"])
def test_a_file_cut_short_is_named(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(InvdiffError, match="damaged"):
        read_images([path], 8)
