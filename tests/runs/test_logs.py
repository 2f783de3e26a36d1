import json
import struct

import numpy as np
import pytest
from etils import epath

from kcode.runs.logs import MetricsLog, to_json


def log(folder, resume_step, steps, loss):
    with MetricsLog(epath.Path(folder), resume_step) as metrics:
        for step in steps:
            metrics.write({"step": step, "phase": "train", "loss": np.float32(loss)})


def logged(folder):
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    return [(row["step"], row["loss"]) for row in map(json.loads, lines)]


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    return crc ^ 0xFFFFFFFF


def events(file):
    """A TFRecord file's events, with its framing checked."""
    from tensorboardX.proto.event_pb2 import Event

    def checked(size):
        data, crc = stream.read(size), struct.unpack("<I", stream.read(4))[0]
        assert crc == ((crc32c(data) >> 15 | crc32c(data) << 17) + 0xA282EAD8) % 2**32
        return data

    with file.open("rb") as stream:
        while stream.peek():
            yield Event.FromString(checked(struct.unpack("<Q", checked(8))[0]))


def test_json_is_strict():
    value = {"a": np.array([1.5, np.inf]), "b": (np.int32(2), {"c": np.float32("nan")})}
    assert to_json(value) == '{"a": [1.5, null], "b": [2, {"c": null}]}'


@pytest.mark.parametrize("torn", ["", '{"step": 6, "lo', '{"step": 2}'])
def test_each_step_is_there_once_after_a_resume(tmp_path, caplog, torn):
    log(tmp_path, 0, range(1, 6), loss=1)
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write(torn)
    log(tmp_path, 3, range(4, 7), loss=2)
    assert logged(tmp_path) == [(1, 1), (2, 1), (3, 1), (4, 2), (5, 2), (6, 2)]
    assert caplog.text == ""


def test_a_damaged_line_is_dropped_with_a_warning(tmp_path, caplog):
    (tmp_path / "metrics.jsonl").write_bytes(b'{"step": 1, "loss": 1}\n\0\xff\0\n[]\n')
    log(tmp_path, 2, [3], loss=2)
    assert logged(tmp_path) == [(1, 1), (3, 2)]
    assert "Dropped 2 damaged line(s)" in caplog.text


def test_starting_over_forgets_everything(tmp_path):
    log(tmp_path, 0, [0, 1, 2], loss=1)
    log(tmp_path, 0, [0, 1], loss=2)
    assert logged(tmp_path) == [(0, 2), (1, 2)]
    assert len(list((tmp_path / "tensorboard").iterdir())) == 1


def test_a_record_is_on_disk_at_once_and_its_numbers_become_scalars(tmp_path):
    record = {"step": 3, "phase": "train", "loss": 0.5, "tokens": 9, "best": True, "norm": np.nan}
    with MetricsLog(epath.Path(tmp_path), 0) as metrics:
        metrics.write(record)
        assert json.loads((tmp_path / "metrics.jsonl").read_text()) == record | {"norm": None}
        *_, event = events(next((tmp_path / "tensorboard").iterdir()))
    assert event.step == 3
    assert {v.tag: v.simple_value for v in event.summary.value} == {
        "loss": 0.5,
        "tokens": 9,
        "best": 1,
    }


def test_a_resume_opens_a_later_event_file_even_on_a_host_whose_clock_is_behind(
    tmp_path, monkeypatch
):
    log(tmp_path, 0, range(1, 6), loss=1)
    monkeypatch.setattr("time.time", lambda: 1e9)
    log(tmp_path, 3, [4], loss=2)
    version, start, record = events(max((tmp_path / "tensorboard").iterdir()))
    assert version.file_version == "brain.Event:2"
    assert (start.step, start.session_log.status) == (4, start.session_log.START)
    assert (record.step, record.summary.value[0].simple_value) == (4, 2)


def test_tensorboard_itself_shows_each_step_once(tmp_path):
    reader = pytest.importorskip(
        "tensorboard.backend.event_processing.plugin_event_accumulator",
        reason="install tensorboard",
    )
    log(tmp_path, 0, range(1, 6), loss=1)
    file = next((tmp_path / "tensorboard").iterdir())
    file.write_bytes(file.read_bytes()[:-7])
    log(tmp_path, 2, [3, 4], loss=2)
    shown = reader.EventAccumulator(str(file.parent), size_guidance={reader.TENSORS: 0}).Reload()
    points = [(event.step, event.tensor_proto.float_val[0]) for event in shown.Tensors("loss")]
    assert points == logged(tmp_path) == [(1, 1), (2, 1), (3, 2), (4, 2)]
