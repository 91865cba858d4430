"""CSVs of jobs as real traces have them."""

import pytest

import kwokfast
from kwokfast.study.design.jobs import pod_of
from kwokfast.study.design.jobs_csv import read_jobs
from kwokfast.study.design.study import parse_study
from tests.support.studies import study


def jobs(folder, text, **columns):
    (path := folder / "jobs.csv").write_text(text.replace("|", "\n"))
    return read_jobs(path, ["r.io/a:1"], {"g": 2}, columns).jobs


@pytest.mark.parametrize(
    ("times", "gap"),
    [
        ("2026-03-31 10:00:00 UTC|2026-03-31 10:01:30 UTC", 90),
        ("1774951200000|1774951290500", 90.5),
        ("1774951200|2026-03-31T10:01:30Z", 90),
        ("20260331235930|20260401000100", 90),
        ("00:00:00|01:30:00", 5400),
        ("0|1e-05", 1e-5),
        ("20260331s|20260401s", 70),
        ("5|20260331", 20260326),
    ],
)
def test_submit_times(tmp_path, times, gap):
    assert jobs(tmp_path, f"submit_time|{times}")[1].after == pytest.approx(gap)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("submit_time,duration|0,01:30:00", 5400),
        ("submit_time,duration|0,2-00:00:01", 172801),
        ("submit_time,duration|0,3.6e3", 3600),
        ("submit_time,duration|0,3.600", 3.6),
        ("submit_time;duration|0,5;3.600", 3600),
        ("submit_time;duration|0.5;3.600", 3.6),
        ("submit_time;duration|0;3.600,25", 3600.25),
    ],
)
def test_durations(tmp_path, text, seconds):
    assert jobs(tmp_path, text)[0].run_time == seconds


@pytest.mark.parametrize(
    ("text", "quantity"),
    [("16GB", "16G"), ("16 GiB", "16Gi"), ("512mb", "512M"), ("1Mi", "1Mi"), ("0", "0")],
)
def test_memory(tmp_path, text, quantity):
    assert jobs(tmp_path, f"submit_time,memory|0,{text}")[0].requests == {"memory": quantity}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("submit_time;duration|0;3.600", "line 2: duration: '3.600' may be 3600 or about 3"),
        ("submit_time|20260331|20260401", "may be a date or seconds; write 2026-03-31"),
        ("submit_time|2026-03-31|60", "line 3: submit_time: '60' is a number of seconds"),
        ("submit_time,memory|0,16", "'16' counts as bytes; give its unit, as in 16Gi"),
        ("submit_time,memory|0,16384", "counts as bytes"),
        ("submit_time,memory|0,512m", "counts as bytes"),
        ("time|0", "say `columns: {submit_time: NAME}`"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, text, message):
    with pytest.raises(kwokfast.ConfigError) as raised:
        jobs(tmp_path, text)
    assert message in str(raised.value)


def test_columns_are_mapped_and_the_others_are_named(tmp_path):
    text = "Submitted,num_gpu,run,node,user,extra,weights\n0,8,60,n-1,ann,amd.com/gpu=1,r.io/w:1\n"
    (tmp_path / "jobs.csv").write_text(text)

    def read(**columns):
        own = {"name": "w", "csv": "jobs.csv", "image": "r.io/a:1", "columns": columns}
        return parse_study(study(workloads=[own]), tmp_path, "s", "s").variants[0].workloads[0]

    ignored, endless = read(submit_time="submitted").notes
    assert (
        "'num_gpu', 'run', 'node', 'user', 'extra', 'weights'" in ignored
        and "none ever ends" in endless
    )
    mapped = {
        "gpus": "num_gpu",
        "duration": "run",
        "resources": "extra",
        "image_volumes": "weights",
    }
    workload = read(submit_time="Submitted", node="node", **mapped)
    spec = pod_of(workload, workload.jobs[0], "w-0", 0)["spec"]
    assert spec["containers"][0]["resources"]["limits"] == {
        "nvidia.com/gpu": "8",
        "amd.com/gpu": "1",
    }
    assert (spec["nodeSelector"]["kubernetes.io/hostname"], spec["volumes"][0]["image"]) == (
        "n-1",
        {"reference": "r.io/w:1"},
    )
    with pytest.raises(kwokfast.ConfigError, match="no column 'num_gpus'; did you mean 'num_gpu'"):
        read(submit_time="submitted", gpus="num_gpus")
