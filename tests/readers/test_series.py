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
        WIDE.to_csv(date_format="%Y/%m/%d,%H:%M").replace("time", "date,hour").replace('"', ""),
    ],
)
def test_csv_as_people_save_it(read, text):
    assert_clean(read(text))


def test_other_containers(read, tmp_path):
    assert_clean(read(gzip.compress(LONG.to_csv(index=False).encode()), "data.csv.gz"))
    assert_clean(read(WIDE.to_parquet(), "data.parquet"))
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
        ("t,y\n31/12/68,1\n01/01/69,2\n", ["y"], "1969-01-01"),
    ],
)
def test_less_usual_layouts(read, text, names, clock):
    panel = read(text)
    assert (panel.names, panel.clock[-1]) == (names, pd.Timestamp(clock))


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
        ("t,y,sky\n2020-01-01,1,sun\n2020-01-02,2,rain\n", "--ignore 'sky'"),
        (LONG.assign(price=1).to_csv(index=False), "--target"),
        ("t,y\n2020-01-01 00:00,1\n2020-01-01 01:00,1\n2020-01-01 02:00,1\n2020-01-01 03:07,1\n", "between steps"),
        ("t,y\n2020-01-01 00:00:00,1\n2020-01-01 00:00:01,1\n2120-01-01 00:00:00,1\n", "limits"),
        ("2020-01-01,1\n2020-01-02,2\n", "header"),
        ("t,y\n,MW\n2020-01-01,1\n2020-01-02,2\n2020-01-03,2\n", "row 2"),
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
