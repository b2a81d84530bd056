"""Files as people save them, and files that are wrong."""

import gzip
import math
import pickle
import zipfile

import h5py
import numpy as np
import pandas
import pytest
import scipy.io
import torch
from problems import HEATER
from rigs import DISK, DT, csv_text, disk_log, save, white_noise

import lmgtorch as lmg

COLUMNS = {name: column.round(6) for name, column in disk_log(white_noise, 60).items()}
CLEAN = csv_text(COLUMNS)
HEADER, *ROWS = CLEAN.splitlines()


def read(path, **layout):
    return lmg.read_log(DISK, path, **(layout or {"time": "t"})).transitions(check=False)


def assert_as_clean(data):
    theta, u = COLUMNS["th"], COLUMNS["u"]
    assert len(data) == 57
    np.testing.assert_allclose(data.state[:, 1], (theta[2:-1] - theta[:-3]) / (2 * DT), atol=1e-9)
    np.testing.assert_allclose(data.next_state[:, 0], (theta[1:-2] + 2 * theta[2:-1] + theta[3:]) / 4, atol=1e-9)
    np.testing.assert_allclose(data.action[:, 0], (u[:-3] + 2 * u[1:-2] + u[2:-1]) / 4, atol=1e-9)


def lines(*parts):
    return "\n".join(parts) + "\n"


TEXTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": lines(*('"' + row.replace(",", '";"') + '"' for row in [HEADER, *ROWS]))
    .replace(".", ",")
    .replace(";", ","),
    "spaces, as savetxt writes": "# " + CLEAN.replace(",", " "),
    "aligned": lines(*("".join(cell.rjust(14) for cell in row.split(",")) for row in [HEADER, *ROWS])),
    "spaces after commas": CLEAN.replace(",", ", "),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "title": 'Rig 3, run of Monday: it\'s "good"\nperiod,0.025\n\n' + CLEAN,
    "comments": lines("# by the logger", HEADER, *ROWS[:9], "# a pause, no gap", *ROWS[9:], "% the end"),
    "hash header": "# " + CLEAN,
    "units row": lines(HEADER, "s,V,rad", *ROWS),
    "units in the header": lines("t (s),u [V],th [rad]", *ROWS),
    "letter case": lines(" T ,U,Th", *ROWS),
    "empty rows": lines(HEADER, "", *ROWS[:9], ",,", "  ", *ROWS[9:], "", ""),
    "text columns": lines(f"who,{HEADER},note", *(f'Zoë,{row},"a, b\nc"' for row in ROWS)),
    "trailing separators": lines(*(f"{row}," for row in [HEADER, *ROWS])),
    "savetxt with a comma header": "# t, u, th\n" + lines(*ROWS).replace(",", " "),
    "savetxt with a spaced header": lines("# t u th", *ROWS),
    "hash then tab": "#\t" + CLEAN.replace(",", "\t"),
    "a column named hash": lines(f"#,{HEADER}", *(f"#{index},{row}" for index, row in enumerate(ROWS))),
    "quotes after spaces": lines('"t", "u", "th"', *ROWS),
    "aligned with units": lines("t [s]   u [V]   th [rad]", *(row.replace(",", " \t ") for row in ROWS)),
    "a unit of one": lines(HEADER, "s,1,rad", *ROWS),
    "names in a comment": lines("# t u th are logged", *CLEAN.splitlines()),
    "inch marks": lines('"t","u","th","note"', '# see,"this', *(f'{row},5" disk' for row in ROWS)),
    "colours": lines(*(f"\x1b[32m{row}\x1b[0m" for row in [HEADER, *ROWS])),
    "a note with a setting": lines(HEADER + ",note", *(f"{row},kp=2.5" for row in ROWS)),
    "descriptions above the units": lines(HEADER, "Time,Voltage,Angle", "s,V,rad", *ROWS),
    "a status line first": lines("t u th", "Motor is ready", *(row.replace(",", " ") for row in ROWS)),
    "labels on lines of their own": lines(
        *(f"{name} = {cell}" for row in ROWS for name, cell in zip(COLUMNS, row.split(","), strict=True))
    ),
    "a footer": lines(HEADER, *ROWS, "", "Average,0.1,0.2"),
    "units with digits": lines(HEADER, "s,0-255,rad", *ROWS),
    "minus signs": CLEAN.replace("-", "−"),
}


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_a_text_file_gives_the_same_transitions(tmp_path, text):
    (tmp_path / "log.csv").write_bytes(text.encode())
    assert_as_clean(read(tmp_path / "log.csv"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_an_encoding_gives_the_same_transitions(tmp_path, encoding):
    (tmp_path / "log.txt").write_bytes(
        lines(HEADER + ",temp", "s,V,rad,°C", *(f"{r},20" for r in ROWS)).encode(encoding)
    )
    assert_as_clean(read(tmp_path / "log.txt"))


def test_arrays_give_the_same_transitions(tmp_path):
    matrix = np.column_stack(list(COLUMNS.values()))
    np.savez(tmp_path / "vectors.npz", **COLUMNS, notes=np.array([{"pickled": 1}]), rate=40)
    np.savez(tmp_path / "record.npz", log=np.rec.fromarrays(list(COLUMNS.values()), names=list(COLUMNS)))
    scipy.io.savemat(tmp_path / "rows.mat", {**COLUMNS, "who": "me"})
    scipy.io.savemat(tmp_path / "struct.MAT", {"data": COLUMNS}, oned_as="column", appendmat=False)
    for path in list(tmp_path.iterdir()):
        assert_as_clean(read(path))
    scipy.io.savemat(tmp_path / "matrix.mat", {"x": matrix})
    assert_as_clean(read(tmp_path / "matrix.mat", time="x[0]", columns={"u": "x[1]", "th": "x[2]"}))


def test_scales_offsets_and_wrapping(tmp_path):
    degrees = (np.degrees(COLUMNS["th"]) + 180 - 170) % 360  # wraps within the swing
    np.savez(tmp_path / "log.npz", ms=1000 * COLUMNS["t"], pwm=COLUMNS["u"] * 50, angle=degrees)
    columns = {"u": {"column": "pwm", "scale": 0.02}, "th": {"column": "angle", "scale": "degrees"}}
    columns["th"]["offset"] = -math.radians(10)
    assert np.ptp(degrees) > 300
    assert_as_clean(read(tmp_path / "log.npz", time={"column": "ms", "scale": "ms"}, columns=columns))


@pytest.mark.parametrize(
    "form", ["2024-05-17T13:45:{:06.3f}Z", "2024-05-17 13:45:{:06.3f}", "17.05.2024 13:45:{:06.3f}", "13:45:{:06.3f}"]
)
def test_timestamps(tmp_path, form):
    rows = (form.format(index * DT) + "," + row.partition(",")[2] for index, row in enumerate(ROWS))
    (tmp_path / "log.csv").write_text(lines(HEADER, *rows))
    assert_as_clean(read(tmp_path / "log.csv"))
    with pytest.raises(lmg.InputError, match=r"'t' rises by 0.025 a row"):
        read(tmp_path / "log.csv", period=0.01)


def test_thousands_are_told_from_decimals_or_asked_about(tmp_path):
    path, layout = tmp_path / "log.csv", {"period": 1, "columns": {"temperature": {"scale": 0.001}}}

    def first_temperature(heat, **options):
        path.write_text(lines("temperature;heat", *(f"21,{index}50;{heat}" for index in range(9))))
        return float(lmg.read_log(HEATER, path, **layout, **options).readings[0])

    assert first_temperature("0.5") == first_temperature("1", decimal=".") == pytest.approx(21.05)
    with pytest.raises(lmg.InputError, match=r"log.csv, line 2: '21,050' .* decimal comma or a thousands separator"):
        first_temperature("1")
    with pytest.raises(lmg.InputError, match=r"spans \[0.02105"):
        first_temperature("0,5")


def test_a_list_and_a_glob_name_each_file_once(tmp_path):
    files = [save(tmp_path / f"run[{number}].csv", COLUMNS) for number in range(3)]
    assert len(read(tmp_path / "*.csv")) == len(read([*files, tmp_path / "run*"])) == 3 * len(read(files[0]))


BAD_TEXTS = {
    r"line 1: there is no column 'th'; found 't', 'u', 'angle'": CLEAN.replace("th", "angle"),
    r"line 3: there is no column 'th'; found 'a', 'b', 'c'": lines("A title", "", "a,b,c", *ROWS),
    r"line 1: 2 columns could be 'u'": lines("t,u,th,u", *(f"{row},1" for row in ROWS)),
    r"line 11: the row has 2 cells, but the header has 3: 't', 'u', 'th'": lines(HEADER, *ROWS[:9], *["1,2"] * 50),
    r"line 3: the row has 4 cells": lines(HEADER, "", *(f"{row},1" for row in ROWS)),
    r"line 11: this header differs": lines(HEADER, *ROWS[:9], "t,th,u", *ROWS[9:]),
    r"line 13: the units change": lines(HEADER, "s,V,rad", *ROWS[:9], HEADER, "s,V,deg", *ROWS[9:]),
    r"2 columns could be 'th'": lines(*["t:0, u:1, target th:2, actual th:3"] * 9),
    r"line 1: there is no header, but 3 columns": lines(*ROWS),
    r"line 11: column 'u' holds 'high'": lines(HEADER, *ROWS[:9], "0.225,high,0", *ROWS[10:]),
    r"line 2: column 'u' holds '1_0'": lines(HEADER, "0,1_0,0", *ROWS[1:]),
    r"line 11: column 't' holds '#DIV/0!'": lines(HEADER, *ROWS[:9], "#DIV/0!,0,0", *ROWS[10:]),
    r"line 2: column 'th' holds 'ERR'": lines(HEADER, *["0,ERR,ERR"] * 5, *ROWS),
    r"line 2: a quote is opened here": lines(HEADER + ",note", ROWS[0] + ',"oh', *(f"{row},x" for row in ROWS[1:])),
    r"u is outside .* spans \[0, 255\]": csv_text({**COLUMNS, "u": 255 * (COLUMNS["u"] > 1.5)}),
    r"log.csv is empty$": "",
    r"log.csv is empty: there are no rows": HEADER + "\n",
    r"log.csv is empty": "\n\n",
    r"line 12: time runs backwards, by 0.025 s": lines(HEADER, *ROWS[:9], ROWS[10], *ROWS[9:]),
    r"slower than the control period: it has a row every 0.05 s": lines(HEADER, *ROWS[::2]),
    r"the clock is too coarse": csv_text({**COLUMNS, "t": COLUMNS["t"].round(1)}),
    r"column 'th' is in 'gon'.*scale: degrees": lines(HEADER, "s,V,gon", *ROWS),
    r"column 't .ticks.' is in 'ticks'": CLEAN.replace("t", "t [ticks]", 1),
    r"leaps .* degrees for radians": csv_text({**COLUMNS, "th": np.degrees(COLUMNS["th"])}),
    r"u is outside its declared range \[-3, 3\]": csv_text({**COLUMNS, "u": 100 * COLUMNS["u"]}),
    r"omega, the rate of th, is outside": csv_text({**COLUMNS, "th": 50 * COLUMNS["t"]}),
    r"none of the log's 60 rows can be used \(60 with a missing value\)": csv_text({**COLUMNS, "u": [np.nan] * 60}),
}


@pytest.mark.parametrize(("message", "text"), BAD_TEXTS.items(), ids=BAD_TEXTS)
def test_a_bad_file_is_named_with_its_cause(tmp_path, message, text):
    (tmp_path / "log.csv").write_text(text)
    with pytest.raises(lmg.InputError, match=message):
        read(tmp_path / "log.csv")


def test_a_stated_period_gives_way_to_no_other_clock(tmp_path):
    assert_as_clean(read(save(tmp_path / "ms.csv", {**COLUMNS, "t": 1000 * COLUMNS["t"]}), period=DT))
    assert_as_clean(read(save(tmp_path / "coarse.csv", {**COLUMNS, "t": np.arange(60) // 8 / 5}), period=DT))
    with pytest.raises(lmg.InputError, match=r"'t' rises by 1 a row"):
        read(save(tmp_path / "khz.csv", {**COLUMNS, "t": np.arange(60)}), period=DT)
    with pytest.raises(lmg.InputError, match=r"'t' rises by 0.005 a row, but the stated period is 0.025"):
        read(save(tmp_path / "fast.csv", {**COLUMNS, "t": COLUMNS["t"] / 5}), period=DT)


class LeavesAMark:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_no_pickle_is_loaded(tmp_path):
    trap = LeavesAMark(tmp_path / "mark")
    np.savez(tmp_path / "objects.npz", **{**COLUMNS, "u": np.array([trap] * 60)})
    for name in ("pickle.npz", "pickle.mat", "pickle.pkl"):
        (tmp_path / name).write_bytes(pickle.dumps(trap))
    for path in list(tmp_path.iterdir()):
        with pytest.raises(lmg.FileError):
            read(path)
    assert not trap.path.exists()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"t": COLUMNS["t"], "x": np.ones((60, 2))}, r"no column 'th'; found 't', 'x\[0\]', 'x\[1\]'"),
        ({**COLUMNS, "u": COLUMNS["u"][:50]}, "th has 60, u has 50"),
        ({**COLUMNS, "u": 1j * COLUMNS["u"]}, "holds complex128"),
        ({}, "is empty"),
    ],
)
def test_bad_arrays(tmp_path, arrays, message):
    np.savez(tmp_path / "log.npz", **arrays)
    with pytest.raises(lmg.InputError, match=message):
        read(tmp_path / "log.npz")


def test_a_damaged_binary_file_is_an_error_of_ours(tmp_path):
    np.savez_compressed(tmp_path / "log.npz", **COLUMNS)
    scipy.io.savemat(tmp_path / "log.mat", COLUMNS, do_compression=True)
    pandas.DataFrame(COLUMNS).to_parquet(tmp_path / "log.parquet")
    pandas.DataFrame(COLUMNS).to_excel(tmp_path / "log.xlsx")
    for path in list(tmp_path.iterdir()):
        whole = path.read_bytes()
        for length in range(1, len(whole), 97):
            path.write_bytes(whole[:length])
            with pytest.raises(lmg.LmgError, match=path.name):
                read(path)
    (tmp_path / "log.csv").write_bytes(torch.arange(999.0).numpy().tobytes())
    with pytest.raises(lmg.LmgError, match=r"log\.csv"):
        read(tmp_path / "log.csv")


def test_the_size_limit_holds_also_for_what_a_file_unpacks_to(tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(1_100_000_000)
    with pytest.raises(lmg.InputError, match=r"1.1 GB, and 1 GB is the limit"):
        read(tmp_path / "huge.csv")
    monkeypatch.setattr("lmgtorch.logs.table.MOST_BYTES", 10_000)
    with zipfile.ZipFile(tmp_path / "small.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("u.npy", bytes(20_000))
    (tmp_path / "small.xlsx").write_bytes((tmp_path / "small.npz").read_bytes())
    (tmp_path / "small.csv.gz").write_bytes(gzip.compress(bytes(20_000)))
    scipy.io.savemat(tmp_path / "small.mat", {"log": {"u": np.zeros(2500)}}, do_compression=True)
    pandas.DataFrame(dict.fromkeys(COLUMNS, np.zeros(2500))).to_parquet(tmp_path / "small.parquet")
    with h5py.File(tmp_path / "small.73.mat", "w") as file:
        file.create_dataset("u", (10**9,), "f8", chunks=True)
    for path in tmp_path.glob("small.*"):
        assert path.stat().st_size < 10_000
        with pytest.raises(lmg.InputError, match="is the limit"):
            read(path)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"episode": None}, "name the log's time column"),
        ({"period": DT, "columns": {"omega": "w"}}, "a rate is derived"),
        ({"period": DT, "columns": {"th": {"scale": "grad"}}}, "a number or one of degrees"),
        ({"period": DT, "episode": "run"}, "no column 'run'"),
        ({"period": DT, "columns": {"th": "u"}}, "th and u would be the same column"),
        ({"period": 0}, "must be positive"),
    ],
)
def test_a_bad_layout(tmp_path, layout, message):
    with pytest.raises(lmg.InputError, match=message):
        read(save(tmp_path / "log.csv", COLUMNS), **layout)


def test_a_path_that_names_no_log(tmp_path):
    for path, message in ((tmp_path, "is a folder"), (tmp_path / "*.csv", "there is no log at")):
        with pytest.raises(lmg.FileError, match=message):
            read(path)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16", "cp1251"])
@pytest.mark.parametrize(
    ("heading", "turn"), [("th [°]", 360), ("th (DEG)", 360), ("th_deg_raw", 360), ("th/°", 360), ("th [rev]", 1)]
)
def test_a_unit_is_used(tmp_path, heading, turn, encoding):
    text = pandas.DataFrame(
        {"t [ms]": 1000 * COLUMNS["t"], "u [V]": COLUMNS["u"], heading: COLUMNS["th"] * turn / math.tau}
    ).to_csv()
    (tmp_path / "log.csv").write_bytes(text.encode(encoding))
    name = heading.split()[0]
    assert_as_clean(read(tmp_path / "log.csv", time="t", columns={"th": name}))
    assert_as_clean(read(tmp_path / "log.csv", time=1, columns={"u": 2, "th": 3}))
    with pytest.raises(lmg.InputError, match="needs a scale of"):
        read(tmp_path / "log.csv", time="t", columns={"th": {"column": name, "scale": -1}})


def test_files_must_agree_on_a_unit_and_a_name_outlives_its_encoding(tmp_path):
    for unit in ("V", "mV"):
        (tmp_path / f"{unit}.csv").write_bytes(CLEAN.replace("u", f"tension à vide [{unit}]").encode("cp1252"))
    layout = {"time": "t", "columns": {"u": "tension à vide"}}
    assert lmg.read_log(DISK, tmp_path / "V.csv", **layout).source.units == {"u": "V"}
    with pytest.raises(lmg.InputError, match=r"has u in 'mV', but .* has it in 'V'"):
        read(tmp_path / "*.csv", **layout)


@pytest.mark.parametrize("layout", [{"time": "t"}, {"period": DT}], ids=str)
def test_lines_that_are_no_rows_are_skipped_and_counted(tmp_path, layout):
    status = "Battery low", "motor,is,warm", "WARN: 3.1 V"
    (tmp_path / "log.csv").write_text(lines(HEADER, *ROWS[:9], *status, *ROWS[9:]) + "1.5,0.")
    assert_as_clean((log := lmg.read_log(DISK, tmp_path / "log.csv", **layout)).transitions(check=False))
    assert log.source.left_out == {"as status lines": 3, "as cut or garbled lines": 1}
    (tmp_path / "log.csv").write_text(
        lines(
            "u,th",
            *(row.partition(",")[2] for row in ROWS[:30]),
            "0.10.2",
            *(row.partition(",")[2] for row in ROWS[31:]),
        )
    )
    assert len(read(tmp_path / "log.csv", period=DT)) == 57 - 4  # no transition spans the row that was lost


def test_a_number_that_was_cut_short_is_left_out_and_a_whole_one_is_kept(tmp_path):
    text = lines(HEADER, *(",".join(f"{cell:.6f}" for cell in row) for row in zip(*COLUMNS.values(), strict=True)))
    (tmp_path / "whole.csv").write_text(text[:-1])
    (tmp_path / "cut.csv").write_text(text[:-5])
    assert [len(read(tmp_path / name)) for name in ("whole.csv", "cut.csv")] == [57, 56]


@pytest.mark.parametrize("lost", [",", "ERR,ERR", "nan,0.1"])
def test_no_transition_spans_rows_that_lack_their_values(tmp_path, lost):
    rows = [f"{index},{lost if 15 <= index < 44 else row.partition(',')[2]}" for index, row in enumerate(ROWS)]
    (tmp_path / "log.csv").write_text(lines("n,u,th", *rows))
    assert len(read(tmp_path / "log.csv", period=DT)) == (15 - 3) + (16 - 3)
