"""The names of a table's columns, and what else decides whether an output is done."""

import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

from builders.programs import Builder


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(**tables):
    for name, contents in tables.items():
        Path(f"{name}.csv").write_text(contents)
    return [f"{name}.csv" for name in tables]


def values(printed):
    results = json.loads(printed.out)["results"]
    return [result["outputs"] and result["outputs"][0]["values"] for result in results]


def test_columns_feed_the_inputs_that_they_name(oarlock, tmp_path):
    model = Builder().feed("price", [-1, 1]).feed("cost", [-1, 1], col=1)
    model.op("elementwise_sub", {"X": "price", "Y": "cost"}, {"Out": "y"}).fetch("y").save(tmp_path)
    files = write(a="price,cost\n5,1\n7,2", b='Sales\nid;"Cost";price\nA9;1;5\nB8;2;7', c="price,tax\n1,2", d="1,2")
    printed = oarlock("run", "model", *files, "--json", status=1, errors=2)
    assert values(printed) == [[4, 5], [4, 5], None, None] and "c.csv: has no column named 'cost'" in printed.err


def test_one_input_takes_its_own_column_only_if_it_is_one_wide(oarlock, doubler):
    files = write(a="w,x,y\n1,2,3")
    assert values(oarlock("run", doubler([-1, 1]), *files, "--json")) == [[4]]
    assert values(oarlock("run", doubler([-1, 3]), *files, "--json")) == [[2, 4, 6]]


@pytest.mark.parametrize("other", ["b,a,c\n2,1,3", "a\tb\td\n1\t2\t3", "# c b a\n3 2 1", "Title\r\nc;b;a;\r\n3;2;1;"])
def test_every_table_has_the_first_ones_header(oarlock, doubler, other):
    files = write(bare="1,2,3", broken="p,q\n1,2", first="a,b,c\n1,2,3", other=other, alike='May\nA; "b";c\n1;2;3')
    printed = oarlock("run", doubler(), *files, "--json", status=1, errors=2)
    assert values(printed) == [[2, 4, 6], None, [2, 4, 6], None, [2, 4, 6]]
    assert "differ from those of first.csv, 'a', 'b', 'c'" in printed.err


def test_a_resumed_folder_keeps_its_header(oarlock, doubler):
    model = doubler()
    oarlock("run", model, *write(old="a,b,c\n1,2,3"), "-o", "out")
    for files in (write(new="c,b,a\n3,2,1"), ["new.csv", "old.csv"]):
        assert "new.csv: its columns" in oarlock("run", model, *files, "-o", "out", status=1).err
    assert "2 done" in oarlock("run", model, "new.csv", *write(old="c,b,a\n3,2,1"), "-o", "out").out


def test_outputs_with_only_a_stamp_are_done_unless_their_headers_clash(oarlock, doubler):
    model, files = doubler(), write(a="a,b,c\n1,2,3", b="c,b,a\n3,2,1")
    for file in files:
        oarlock("run", model, file, "-o", file[0])
        with zipfile.ZipFile(f"{file[0]}/{file}.npz", "a") as archive:
            archive.comment = archive.comment.partition(b"\n")[0]
    os.rename("b/b.csv.npz", "a/b.csv.npz")
    assert "0 done, 1 skipped, 1 failed" in oarlock("run", model, *files, "-o", "a", status=1).out


def test_files_of_the_same_size_and_date_are_not_done(oarlock, doubler):
    for factor, number in ((2.0, 1), (3.0, 1), (3.0, 5)):
        model = doubler(factor=factor)
        if not os.path.exists("a.csv") or number != 1:
            write(a=f"{number},2,3")
            os.utime("a.csv", (0, 0))
        for file in model.iterdir():
            os.utime(file, (0, 0))
        oarlock("run", model, "a.csv", "-o", "out")
        assert np.load("out/a.csv.npz")["y"][0, 0] == factor * number


def test_the_columns_that_no_input_names_may_hold_anything(oarlock, tmp_path):
    model = Builder().feed("price", [-1, 1]).feed("cost", [-1, 1], col=1)
    model.op("elementwise_sub", {"X": "price", "Y": "cost"}, {"Out": "y"}).fetch("y").save(tmp_path)
    files = write(
        index=",cost,price\n0,1,5\n1,2,7",
        year="_id,cost,price,2020\n9,1,5,\n8,2,7,3",
        notes='cost,note,price\n1,"late; see\nitem # 3",5\n# checked\n2,,7\n\n',
        units="cost,price\neuro,euro\n1,5\n2,7",
    )
    assert values(oarlock("run", "model", *files, "--json")) == [[4, 5]] * 4


@pytest.mark.parametrize("form", ["{} mass  {} mass  z\n1  2  3", "# {},{},z\n# by hand\n1,2,3"])
def test_a_header_with_spaces_or_above_a_remark_counts(oarlock, doubler, form):
    files = write(a=form.format("x", "y"), b=form.format("y", "x"))
    assert values(oarlock("run", doubler(), *files, "--json", status=1)) == [[2, 4, 6], None]
