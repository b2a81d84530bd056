"""One log as different tools write it."""

import gzip
import struct
from pathlib import Path

import h5py
import numpy as np
import pandas
import pytest
import scipy.io
import torch
import yaml
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import lmgtorch as lmg

CASES = Path(__file__).parents[2] / "shared/data/logs/formats"
DT = 0.02
MOTOR = lmg.Task(
    state=lmg.Space(rpm=lmg.Range(-1e4, 1e4)),
    action=lmg.Space(pwm=lmg.Range(-255, 255)),
    dt=DT,
    cost=lambda x: x[..., 0] ** 2,
)


def table(seed=0, rows=40, decimals=2):
    generator = np.random.default_rng(seed)
    pwm = np.repeat(generator.integers(-255, 256, rows), 2)[:rows].astype(float)
    return pandas.DataFrame(
        {"t": np.arange(rows) * 20 / 1000, "pwm": pwm, "rpm": generator.uniform(-400, 400, rows).round(decimals)}
    )


def assert_holds(log, frame):
    np.testing.assert_allclose(torch.cat([log.actions, log.readings], 1), frame[["pwm", "rpm"]], atol=1e-9)
    assert len(log.stretch.unique()) == 1


@pytest.mark.skipif(not CASES.exists(), reason="../shared/data is absent")
def test_each_tools_file_gives_the_clean_transitions():
    cases, clean = yaml.safe_load((CASES / "cases.yaml").read_text()), pandas.read_csv(CASES / "plain.csv")
    assert len(cases) == 14
    for name, case in cases.items():
        log = lmg.read_log(MOTOR, [CASES / file for file in case["files"]], **case["log"])
        assert_holds(log, clean[:-1] if name == "cut_last_line" else clean)


def text(frame, draw):
    separator = draw(st.sampled_from(",;\t| "))
    decimal = "." if separator == "," else draw(st.sampled_from(".,"))
    header, *rows = frame.to_csv(
        sep=separator, decimal=decimal, index=False, quoting=draw(st.sampled_from([0, 1]))
    ).splitlines()
    layout = {"time": "t"}
    if draw(st.booleans()):
        order = [*frame.columns]
        header, layout = (
            None,
            {"time": order.index("t"), "columns": {name: order.index(name) for name in ("pwm", "rpm")}},
        )
    for _ in range(draw(st.integers(0, 2))):
        rows.insert(draw(st.integers(0, len(rows))), draw(st.sampled_from(["", "Motor is warm", "# a note", "ready"])))
    lines = [*draw(st.sampled_from([[], ["Rig 3", ""]])), *filter(None, [header]), *rows]
    if draw(st.booleans()):
        lines = [f"09:15:{number / 50:06.3f} -> {line}" for number, line in enumerate(lines)]
    content = draw(st.sampled_from(["\n", "\r\n", "\r"])).join(lines + [""] * draw(st.integers(0, 2)))
    content = content.encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))
    return ("log.csv.gz", gzip.compress(content), layout) if draw(st.booleans()) else ("log.txt", content, layout)


def labelled(frame, draw):
    between, sign = draw(st.sampled_from([",", " ", "\t", ", ", "; "])), draw(st.sampled_from([":", ": ", "=", " = "]))
    lines = [between.join(f"{name}{sign}{value}" for name, value in row.items()) for _, row in frame.iterrows()]
    return (
        "log.txt",
        "\n".join(["Starting", *lines, ""]).encode(),
        draw(st.sampled_from([{"time": "t"}, {"period": DT}])),
    )


def save_v73(path, variables):
    def put(group, name, value):
        if isinstance(value, str):
            (node := group.create_dataset(name, data=np.frombuffer(value.encode("utf-16-le"), "<u2")[:, None])).attrs[
                "MATLAB_class"
            ] = np.bytes_("char")
        elif isinstance(value, dict):
            node = group.create_group(name)
            for field, each in value.items():
                put(node, field, each)
        elif isinstance(value, list):
            node, store = group.create_group(name), group.file.require_group("#refs#")
            for field in value[0]:
                node[field] = np.array(
                    [[put(store, str(len(store)), each[field]).ref] for each in value], h5py.ref_dtype
                )
        else:
            (node := group.create_dataset(name, data=np.atleast_2d(value))).attrs["MATLAB_class"] = np.bytes_("double")
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            put(file, name, value)


def save_v7(path, variables):
    def plain(value):
        if isinstance(value, list):
            return np.array([tuple(each.values()) for each in value], [(field, object) for field in value[0]])
        return {field: plain(each) for field, each in value.items()} if isinstance(value, dict) else value

    scipy.io.savemat(path, plain(variables), do_compression=True)


def written(frame, folder, draw):
    """The source and its layout, in a form that is drawn at random."""
    form, timed = (
        draw(st.sampled_from(["text"] * 4 + ["labels", "excel", "parquet", "frame", "mat", "struct", "topics"])),
        {"time": "t"},
    )
    if form in ("text", "labels"):
        name, content, layout = (text if form == "text" else labelled)(frame, draw)
        (folder / name).write_bytes(content)
        return folder / name, layout
    if form in ("excel", "parquet", "frame", "topics") and draw(st.booleans()):
        frame = frame.assign(
            t=pandas.Timestamp("2026-03-01 23:59:59.9") + pandas.to_timedelta((frame.t * 1000).round(), "ms")
        )
    if form == "excel":
        with pandas.ExcelWriter(folder / "log.xlsx") as book:
            pandas.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="About")
            frame.to_excel(
                book,
                sheet_name="Data",
                index=draw(st.booleans()),
                startrow=draw(st.integers(0, 3)),
                startcol=draw(st.integers(0, 2)),
            )
        return folder / "log.xlsx", timed
    if form == "topics":
        commands = frame[frame.pwm.diff() != 0][["t", "pwm"]]
        if draw(st.booleans()):
            pandas.concat([commands, frame[["t", "rpm"]]]).sort_values("t").to_csv(folder / "log.csv", index=False)
            return folder / "log.csv", timed
        commands.to_csv(folder / "cmd.csv", index=False)
        frame[["t", "rpm"]].to_parquet(folder / "speed.parquet")
        return [folder / "cmd.csv", folder / "speed.parquet"], timed
    if form in ("parquet", "frame"):
        (frame := frame.set_index("t") if draw(st.booleans()) else frame).to_parquet(folder / "log.parquet")
        return frame if form == "frame" else folder / "log.parquet", timed
    variables = {name: frame[name].to_numpy() for name in frame}
    if form == "struct":
        signals = [{"Name": name, "Data": variables[name], "Unit": "V"} for name in ("pwm", "rpm")]
        variables, timed = (
            {"run": {"X": {"Data": 1000 * variables["t"], "Unit": "ms"}, "Y": signals}},
            {"time": "run.X.Data"},
        )
    draw(st.sampled_from([save_v7, save_v73]))(folder / "log.mat", {**variables, "who": "me"})
    return folder / "log.mat", timed


@settings(max_examples=150, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
@given(
    st.integers(0, 999),
    st.integers(8, 40),
    st.sampled_from([0, 1, 2, 6, 12]),
    st.permutations(["t", "pwm", "rpm"]),
    st.data(),
)
def test_a_random_table_in_a_random_form_reads_back_the_same(tmp_path, seed, rows, decimals, order, data):
    frame = table(seed, rows, decimals)[order]
    source, layout = written(frame, tmp_path, data.draw)
    assert_holds(lmg.read_log(MOTOR, source, **layout), frame)


def test_a_faster_action_is_averaged_and_a_gap_in_a_topic_breaks_the_log(tmp_path):
    frame = table().drop(range(20, 23))
    fast = np.arange(160) * DT / 4
    np.savez(tmp_path / "log.npz", t=frame.t, rpm=frame.rpm, t_u=fast, u=np.arange(160))
    log = lmg.read_log(MOTOR, tmp_path / "log.npz", time="t", columns={"pwm": {"column": "u", "time": "t_u"}})
    assert log.actions[:3, 0].tolist() == pytest.approx([1.5, 5.5, 9.5])
    assert log.stretch.bincount().tolist() == [20, 17]


def test_topics_are_told_apart_by_file_and_must_share_a_clock(tmp_path):
    frame, columns = table(), {name: {"column": "data", "file": f"*{name}*"} for name in ("pwm", "rpm")}
    for name in columns:
        frame[["t", name]].rename(columns={name: "data"}).to_csv(tmp_path / f"{name}.csv", index=False)
    assert_holds(lmg.read_log(MOTOR, tmp_path / "*.csv", time="t", columns=columns), frame)
    frame.assign(t=frame.t + 100)[["t", "pwm"]].rename(columns={"pwm": "data"}).to_csv(tmp_path / "pwm.csv")
    with pytest.raises(lmg.InputError, match=r"pwm from 100 s .* they need one clock"):
        lmg.read_log(MOTOR, tmp_path / "*.csv", time="t", columns=columns)
    (tmp_path / "rpm2.csv").write_text((tmp_path / "rpm.csv").read_text())
    with pytest.raises(lmg.InputError, match="unclear which files belong to one recording"):
        lmg.read_log(MOTOR, tmp_path / "*.csv", time="t", columns=columns)


def test_labview_gives_each_channel_its_own_time_and_checks_a_stated_period(tmp_path):
    frame, path = table(), tmp_path / "log.lvm"
    top = "LabVIEW Measurement\t\n***End_of_Header***\nDelta_X\t0,020000\t0,020000\n***End_of_Header***\n"
    rows = [f"{t}\t{pwm}\t{t}\t{rpm}".replace(".", ",") for t, pwm, rpm in frame.to_numpy()]
    rows[5] += "\tpushed by hand"
    path.write_text(top + "\n".join(["X_Value\tpwm\tX_Value\trpm\tComment", *rows, ""]))
    assert_holds(lmg.read_log(MOTOR, path, time="X_Value"), frame)
    path.write_text(
        top + "\n".join(["X_Value\tpwm\trpm\tComment", *(f"\t{u}\t{y}" for _, u, y in frame.to_numpy()), ""])
    )
    with pytest.raises(lmg.InputError, match=r"rises by 0\.02 a row, but the stated period is 0\.01"):
        lmg.read_log(MOTOR, path, period=0.01)


def test_two_sheets_with_the_columns_are_asked_about(tmp_path):
    with pandas.ExcelWriter(tmp_path / "log.xlsx") as book:
        for seed in (0, 1):
            table(seed).to_excel(book, sheet_name=f"run {seed}")
    with pytest.raises(lmg.InputError, match=r"'run 0', 'run 1' all have the columns; name task\.log\.sheet"):
        lmg.read_log(MOTOR, tmp_path / "log.xlsx", time="t")
    assert_holds(lmg.read_log(MOTOR, tmp_path / "log.xlsx", time="t", sheet="run 1"), table(1))


def test_a_matlab_object_does_not_hide_the_other_variables(tmp_path):
    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    def array(kind, *parts):
        return element(14, element(6, struct.pack("<II", kind, 0)) + b"".join(parts))

    handle = array(13, element(5, struct.pack("<ii", 1, 1)), element(1, b""), element(6, struct.pack("<I", 0xDD000000)))
    scipy.io.savemat(path := tmp_path / "log.mat", {name: each.to_numpy() for name, each in table().items()})
    with path.open("ab") as file:
        for name in (b"note", b"results"):
            file.write(array(17, element(1, name), element(1, b"MCOS"), element(1, b"string"), handle))
    assert_holds(lmg.read_log(MOTOR, path, time="t"), table())


def test_a_stray_cell_far_down_a_sheet_is_refused_before_it_fills_the_memory(tmp_path):
    with pandas.ExcelWriter(tmp_path / "log.xlsx") as book:
        table().to_excel(book)
        book.sheets["Sheet1"]["CU1000000"] = 1
    with pytest.raises(lmg.InputError, match="1,000,000 rows by 99 columns"):
        lmg.read_log(MOTOR, tmp_path / "log.xlsx", time="t")


def test_an_index_of_times_without_a_name_is_a_clock():
    frame = table().set_index(pandas.date_range("2026-01-01", periods=40, freq="20ms")).drop(columns="t")
    assert_holds(lmg.read_log(MOTOR, frame, period=DT), frame)
    for rows, period, message in ((frame, DT / 2, "rises by 0.02"), (frame[::-1], DT, "runs backwards")):
        with pytest.raises(lmg.InputError, match=message):
            lmg.read_log(MOTOR, rows, period=period)
