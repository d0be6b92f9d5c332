import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from gluonts.dataset.pandas import PandasDataset
from gluonts.dataset.repository import _tsf_datasets, datasets

from invdiff.backbones.forecast.cycles import calendar_features
from invdiff.errors import InvdiffError
from invdiff.readers.series.sources import read_panel
from invdiff.settings.series import Reading, SeriesSettings
from invdiff.tasks.timeseries.domains import Domains

TIMES = pd.date_range("2002-12-31 00:00", periods=4, freq="30min", name="time")
WIDE = pd.DataFrame({"a": [1.5, 2, np.nan, 1400], "b": [np.nan, -1, 0, 7]}, TIMES)
LONG = WIDE.reset_index().melt("time", var_name="state", value_name="mw").dropna()


@pytest.fixture
def read(tmp_path):
    def from_text(text, name="data.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_panel(tmp_path / name, Reading(**options))

    return from_text


def assert_clean(panel):
    assert panel.names == ["a", "b"]
    assert list(panel.times) == list(TIMES)
    np.testing.assert_array_equal(panel.values, WIDE.T)


@pytest.mark.parametrize(
    "text",
    [
        WIDE.to_csv(),
        WIDE.rename_axis(None).to_csv(na_rep="NA"),
        LONG.to_csv(),
        LONG[::-1].to_csv(index=False, sep="\t"),
        "\ufeffDemand on 31-12-2002;;\r\n\r\n"
        + WIDE.to_csv(sep=";", decimal=",", date_format="%d-%m-%Y %H:%M")
        + ";;\n\n",
        WIDE.to_csv(date_format="%m/%d/%y %I:%M %p").replace("1400.0", '"1,400"'),
        WIDE.to_csv(date_format="%d %b %Y %H:%M"),
        WIDE.to_csv(date_format="%d/%m/%Y,%H.%M.%S").replace("time", "Date,Time").replace('"', ""),
        WIDE.to_csv(date_format="%Y,%m,%d,%H,%M").replace("time", "year,month,day,hour,minute").replace('"', ""),
        WIDE.set_axis((TIMES - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)).to_csv(),
        WIDE.to_csv().replace("b\n", "b\n,MW,MW\n") + "Total,1403.5,6\n",
        WIDE.to_csv().replace("1.5", '"1,5"').replace("2.0", "2").replace("1400.0", "1400"),
        WIDE.to_csv() + WIDE[1:2].to_csv(header=False),
        WIDE.to_csv(date_format="%Y/%m/%d,%H:%M").replace("time", "date,hour").replace('"', ""),
    ],
)
def test_csv_as_people_save_it(read, text):
    assert_clean(read(text))


def test_other_containers(read, tmp_path):
    assert_clean(read(gzip.compress(LONG.to_csv(index=False).encode()), "data.csv.gz"))
    assert_clean(read(WIDE.to_parquet(), "data.parquet"))
    WIDE.to_excel(tmp_path / "data.xlsx", startrow=2)
    assert_clean(read_panel(tmp_path / "data.xlsx", Reading()))
    xr.DataArray(WIDE, dims=("time", "state"), name="mw").to_netcdf(tmp_path / "data.nc")
    for source in (tmp_path / "data.nc", WIDE, LONG, PandasDataset({name: WIDE[name] for name in WIDE})):
        assert_clean(read_panel(source, Reading()))


def tsf(*rows):
    header = "# Caf\xe9\n@attribute series_name string\n@attribute state string\n@attribute start_timestamp date\n"
    return (header + "@frequency half_hourly\n@data\n" + "\n".join(rows)).encode("cp1252")


def test_tsf(read):
    assert_clean(read(tsf("a:NSW:2002-12-31 00-00-00:1.5,2,?,1400", "b:VIC:2002-12-31 00-30-00:-1,0,7"), "data.tsf"))


def test_auselec_is_downloaded_once_and_ends_with_2014(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        archive.writestr("set.tsf", tsf("T1:NSW:2014-12-28 00-00-00:" + ",".join(map(str, range(300)))))

    def offline(*_):
        raise OSError("no route")

    monkeypatch.setattr(datasets, "default_dataset_path", tmp_path / "cache")
    monkeypatch.setattr(_tsf_datasets.Dataset, "download", offline)
    with pytest.raises(InvdiffError, match="cannot be downloaded"):
        read_panel("auselec", Reading())
    for download in (lambda *_: tmp_path / "set.zip", offline):
        monkeypatch.setattr(_tsf_datasets.Dataset, "download", download)
        assert read_panel("auselec", Reading()).values.tolist() == [list(range(4 * 48))]


AUTUMN = ["01:00+11:00", "02:00+11:00", "02:00+10:00", "03:00+10:00"]


def autumn(offsets=True):
    return "t,y\n" + "".join(f"2014-04-06 {time if offsets else time[:5]},{n}\n" for n, time in enumerate(AUTUMN))


def test_the_hour_that_occurs_twice(read):
    for panel in (read(autumn()), read(autumn(offsets=False), timezone="Australia/Sydney")):
        assert panel.values.tolist() == [[0, 1, 2, 3]]
        assert list(panel.clock.hour) == [1, 2, 2, 3]
        assert panel.stamps(2) == "2014-04-06 02:00:00+10:00"


@pytest.mark.parametrize(
    ("times", "step"),
    [
        (pd.date_range("2020-01-31", periods=30, freq="ME"), "1ME"),
        (pd.date_range("2020-01-01", periods=30, freq="QS"), "3MS"),
        (pd.date_range("2020-01-02", periods=30, freq="7D"), "W-THU"),
        (pd.date_range("2020-01-01", periods=30, freq="B"), "B"),
        (pd.date_range("2020-03-20", periods=30, freq="D", tz="Europe/Paris"), "D"),
    ],
)
def test_calendar_steps(read, times, step):
    panel = read(pd.Series(range(30), times, name="y").drop(times[9]).to_csv())
    assert panel.times.freq == step
    assert np.flatnonzero(~panel.observed).tolist() == [9]


@pytest.mark.parametrize(
    ("text", "names", "clock"),
    [
        ("t,Market 1,Market 2,unit\n2020-01-01,1,2,MW\n2020-01-02,1,2,MW\n", ["Market 1", "Market 2"], "2020-01-02"),
        ("t,a,b,open\n2020-01-01,1,2,True\n2020-01-02,1,2,False\n", ["a", "b"], "2020-01-02"),
        ("date,hour,y\n2020-01-01,23,1\n2020-01-01,24,2\n", ["y"], "2020-01-02"),
        ("day,hr,y\n2020-01-01,0,1\n2020-01-01,1,2\n", ["y"], "2020-01-01 01:00"),
        ("q,y\n1998 Q3,1\n1998Q4,2\n", ["y"], "1998-10-01"),
        ("store,t,sales\n7,2020-01-01,1\n8,2020-01-01,2\n7,2020-01-02,3\n8,2020-01-02,4\n", ["7", "8"], "2020-01-02"),
        ("t,y\n31/12/68,1\n01/01/69,2\n", ["y"], "1969-01-01"),
    ],
)
def test_less_usual_layouts(read, text, names, clock):
    panel = read(text)
    assert (panel.names, panel.clock[-1]) == (names, pd.Timestamp(clock))


@pytest.mark.parametrize("day", ["2021-03-14", "2021-11-07"])
def test_hours_that_are_stamped_at_their_end(read, day):
    starts = pd.date_range(day, periods=6, freq="h", tz="America/New_York")
    stamps = starts.tz_localize(None) + pd.Timedelta(hours=1)
    panel = read(pd.Series(range(6), stamps, name="y").to_csv(), timezone="America/New_York")
    assert panel.values.tolist() == [list(range(6))]
    assert panel.times[0] == starts[1]


def test_series_named_by_several_columns():
    days, regions = pd.date_range("2020-01-01", periods=5), {"Coast": "East", "Hills": "East", "Plain": "West"}
    rows = [(day, one, regions[one], why) for one in regions for why in ("work", "rest") for day in days]
    panel = read_panel(pd.DataFrame(rows, columns=["day", "region", "state", "why"]).assign(n=range(5, 35)), Reading())
    assert (panel.names[:2], panel.values[1].tolist()) == (["Coast / rest", "Coast / work"], [5, 6, 7, 8, 9])
    assert len(panel.names) == 6 and "'state' never changes" in panel.notes[0]


@pytest.mark.parametrize(
    ("code", "options", "gaps"),
    [(-200, {}, 4), (9999, {}, 4), (0, {}, 0), (0, {"missing": 0}, 4), (-200, {"missing": "none"}, 0)],
)
def test_a_code_for_a_gap_is_not_data(code, options, gaps):
    values = pd.Series(np.random.default_rng(0).uniform(5, 900, 60), pd.date_range("2020-01-01", periods=60), name="y")
    values.iloc[[3, 4, 20, 41]] = code
    panel = read_panel(values, Reading.parse(options))
    assert (~panel.observed).sum() == gaps == 4 * any("read as missing" in note for note in panel.notes)


def test_one_damaged_row_in_thousands_is_left_out_and_named(read):
    text = (
        pd.Series(1.0, pd.date_range("2020-01-01", periods=2000), name="y").to_csv().replace("2020-01-05", "2020-0105x")
    )
    panel = read(text)
    assert np.flatnonzero(~panel.observed).tolist() == [4] and "row 6" in panel.notes[-1]


def test_spaces_and_separate_accents_make_no_new_name_or_category(read):
    panel = read("t,shop,unit,y\n2020-01-01,Caf\u00e9,kg,1\n2020-01-02,Cafe\u0301,kg ,2\n2020-01-03,Caf\u00e9 ,kg,3\n")
    assert (panel.names, panel.categories, panel.values.tolist()) == (["Caf\u00e9"], (), [[1, 2, 3]])


def test_the_limit_counts_the_values_present(monkeypatch):
    days = pd.date_range("2020-01-01", periods=300)
    relay = pd.DataFrame({"day": days, "id": np.arange(300) // 10, "sales": 1.0})
    monkeypatch.setattr("invdiff.readers.series.times.MOST_VALUES", 300)
    assert read_panel(relay, Reading()).values.shape == (30, 300)
    with pytest.raises(InvdiffError, match="301 rows in 30 series"):
        read_panel(pd.concat([relay, relay[:1].assign(id=1)]), Reading())


def test_the_clock_follows_a_named_zone(read):
    days = read("t,y\n2020-01-25T14:00:00Z,1\n2020-01-26T14:00:00Z,2\n", timezone="Australia/Brisbane")
    assert days.clock[0] == pd.Timestamp("2020-01-26")
    hours = pd.Series(1.0, pd.date_range("2020-03-28", periods=24, freq="h", tz="Europe/Paris"))
    assert read_panel(hours, Reading()).between(0, 36).stamps(35) == "2020-03-29 12:00:00+02:00"


def test_netcdf_coordinates(tmp_path):
    coordinates = {
        "time": ("time", TIMES, {"bounds": "edges"}),
        "name": ("station", ["a", "b"]),
        "heat": ("time", range(4)),
    }
    variables = {"load": (("time", "station"), WIDE.values), "edges": (("time", "ends"), np.stack([TIMES] * 2, 1))}
    xr.Dataset(variables, coordinates).to_netcdf(
        tmp_path / "data.nc", encoding={"time": {"units": "minutes since 2002-01-01"}}
    )
    panel = read_panel(tmp_path / "data.nc", Reading())
    assert_clean(panel)
    assert list(panel.covariates) == ["heat"]


def test_columns_find_their_roles(read):
    rows = "".join(f"NSW1,2024/01/01 00:{minute}:00,{minute},5{minute},TRADE\n" for minute in (10, 15, 20))
    panel = read("REGION,SETTLEMENTDATE,TOTALDEMAND,RRP,PERIODTYPE\n" + rows)
    assert (panel.names, panel.values.tolist()) == (["NSW1"], [[10, 15, 20]])
    assert panel.covariates["RRP"].tolist() == [[510, 515, 520]]
    assert "PERIODTYPE" in panel.notes[-1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (autumn(offsets=False), r"row 3 .*row 4 .*--timezone"),
        ("t,y\n01/02/2020 00:00,1\n01/02/2020 01:00,2\n", "--date-order"),
        ('t,y\n2020-01-01,"1,234"\n2020-01-02,"2,345"\n', "--decimal"),
        ("t,y\n2020-01-01,1\n2020-01-02,2\n2020-01-03,oops\n", r"row 4 \(oops\)"),
        ("t,y\n2020-01-01,1\n2020-01-02,2\n2020-01-03,inf\n", "row 4"),
        ("t,y\n2020-01-01,1\n2020-01-02,2\n2020-13-03,3\n", "row 4"),
        (
            "t,shop,y\n"
            + "".join(f"2020-01-1{d},{s},1\n" for d, s in enumerate(["North"] * 8 + ["NORTH", "North."]))
            + "2020-01-10,South,2\n",
            "spelt in several ways",
        ),
        ("t,y\n2020-01-01,1\n2020-01-01,2\n2020-01-02,2\n", r"row 3 \(2020-01-01\). If the rows belong"),
        (LONG.assign(price=1).to_csv(index=False), "--target"),
        ("t,y\n2020-01-01 00:00,1\n2020-01-01 01:00,1\n2020-01-01 02:00,1\n2020-01-01 03:07,1\n", "between steps"),
        ("t,y\n2020-01-01 00:00:00,1\n2020-01-01 00:00:01,1\n2120-01-01 00:00:00,1\n", "limits"),
        ("2020-01-01,1\n2020-01-02,2\n", "header"),
        ("t,y\n2020-01-01,1\n,MW\n2020-01-02,2\n2020-01-03,2\n", "row 3"),
        ("t;y\n2020-01-01;987\n2020-01-02;1.234\n", "--decimal"),
        ("t,y\n" + "".join(f"2020-01-01 {h}:00-{h + 1}:00,1\n" for h in range(10, 24)), "intervals"),
        ("year,y\n" + "".join(f"{year},1\n" for year in range(1700, 2020)), "290 years"),
        ("a,b\n1,2\n3,4\n", "--time-column"),
        ("", "no rows"),
        (b"t,y\xe9\n2020-01-01,1\n", "UTF-8"),
    ],
)
def test_faults_are_named(read, text, message):
    with pytest.raises(InvdiffError, match=rf"data\.csv.*{message}"):
        read(text)


def test_calendar_features_do_not_depend_on_the_file():
    clock, cycles = pd.date_range("2020-01-01", periods=20_000, freq="30min"), ["day", "week", "year"]
    np.testing.assert_array_equal(calendar_features(clock[500:510], cycles), calendar_features(clock, cycles)[500:510])


def test_the_sample_falls_into_woods_domains():
    panel = read_panel("sample", Reading())
    domains = Domains.of(panel, SeriesSettings(backbone="timegrad", data="sample"))
    days = pd.Series(domains.labels[0], panel.clock)
    assert [set(days[day]) for day in ("2013-12-25", "2013-12-24", "2014-03-03")] == [{0}, {12}, {3}]
    assert {domains.number_of(name) for name in ("3", "March", "mar")} == {3}
    assert panel.values[0, 0] == 4049
