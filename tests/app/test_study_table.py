"""A study's table, as people write it."""

from pathlib import Path

import numpy as np
import pytest

import kinestack as ks
from kinestack.app.study.table import read_design
from kinestack.speckle.lsci.verbs import LSCI


@pytest.fixture
def read(recordings):
    recordings("t/a.npy", "t/b.npy", "t/sub/c.npy", "t/sub/d.npy", shape=(3, 4, 4))

    def read(text):
        Path("t/table.csv").write_bytes(text.encode())
        return read_design("t/table.csv", LSCI, LSCI.settings({"out": "out"}))

    return read


def test_a_spreadsheets_table_equals_a_clean_one(read):
    clean = read("file,group,time,sample\na.npy,dry,0.5,1\nsub/c.npy,dry,2,1\nb.npy,wet,2,2\n")
    saved = read(
        "\ufeffDrying trial;;;\r\n;;;\r\nFile name;Group;Time (min);Sample ID\r\n"
        "a.npy;dry;0,5;1\r\nsub\\c.npy; Dry ;2;01\r\n;;;\r\nb.npy;wet;2,0;2\r\n"
    )
    assert [row[1:5] for row in saved.rows] == [row[1:5] for row in clean.rows]
    assert (clean.time_unit, saved.time_unit, saved.groups) == ("", "min", ["dry", "wet"])
    assert list(saved.rows[0].cells) == [
        "file",
        "group",
        "Time (min)",
        "Sample ID",
    ]


@pytest.mark.parametrize(
    ("heading", "cells", "times", "unit"),
    [
        ("time", ("0", "1.5 h"), (0, 1.5), "h"),
        ("time", ("30min", "2 hours"), (30, 120), "min"),
        ("time_s", ("-5", "1 min"), (-5, 60), "s"),
        ("Time [h]", ("1e-1", "2"), (0.1, 2), "h"),
        ("day", ("1", "3"), (1, 3), "days"),
        ("timepoint", ("Day 0", "Day 7"), (0, 7), "days"),
        ("time", ("0:00:30", "0:10:00"), (0.5, 10), "min"),
        ("time", ("2026-05-31 23:30", "2026-06-01T05:30"), (0, 6), "h"),
    ],
)
def test_times(read, heading, cells, times, unit):
    design = read("file,{}\na.npy,{}\nb.npy,{}\n".format(heading, *cells))
    assert (tuple(row.time for row in design.rows), design.time_unit) == (times, unit)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file\na.npy\nx.npy\ny.npy", "lists x.npy, y.npy, which cannot be found"),
        ("file,gruop\na.npy,1", "'gruop' and none called group"),
        ("file,tiem (min)\na.npy,1", "none called time"),
        ("file,smaple\na.npy,1", "none called sample"),
        ("flie,group\na.npy,1", "no header with the columns file"),
        ("file,group\na.npy,1\nb.npy,", "no group for b.npy"),
        ("file,time\na.npy,1\nb.npy,n/a", "no time for b.npy"),
        ("file,time\na.npy,1:30\nb.npy,2:00", "time of a.npy is '1:30'"),
        ("file,time\na.npy,01/02/2026\nb.npy,03/02/2026", "as 2026-05-31"),
        ("file,time\na.npy,5\nb.npy,2 h", "others have a unit"),
        ('file,time\na.npy,"1,500"\nb.npy,2', "thousands"),
        ("file,time_s,time_min\na.npy,60,1", "any might be the time"),
        ("file,mouse\na.npy,1\nb.npy,1", "'mouse' .* looks like samples"),
        ("file\na.npy\n./a.npy", "twice"),
        ("file\nsub", "holds 2 recordings"),
        ("file,fps\na.npy,fast", "fps of a.npy is 'fast'"),
        ("file,exposure\na.npy,5", "exposure of a.npy is '5'"),
        ("file,mask\na.npy,m.png", "mask of a.npy is m.png, which cannot be found"),
    ],
)
def test_a_fault_is_named_before_any_work(read, text, message):
    Path("t/table.csv").write_text(text)
    with pytest.raises(ks.InputError, match=message):
        ks.study("lsci", "t/table.csv", "out")
    assert not Path("out").exists()


def test_columns_set_options_for_each_recording(read):
    design = read('file,fps,Exposure (ms),roi,mask\na.npy,30,5,"0:2,1:3",b.npy\nb.npy,,2,,none')
    assert [row.settings for row in design.rows] == [
        {"fps": 30, "exposure": 0.005, "roi": np.s_[0:2, 1:3], "mask": Path("t/b.npy").absolute()},
        {"exposure": 0.002, "mask": None},
    ]


def test_other_columns_are_carried_along(read):
    design = read("file,treatment,temp,type\na.npy,x,-4,u\nb.npy,y,+2.5,v")
    assert [row.cells["temp"] for row in design.rows] == [-4, 2.5]
    assert "treatment, temp, type is only carried along" in design.notes[0]
