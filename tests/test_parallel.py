import itertools
import os

import pytest

from fuseface import parallel


def test_map_ordered_keeps_the_order_and_bounds_its_read_ahead():
    items = itertools.count()
    results = parallel.map_ordered(lambda item: item * 2, items, workers=2)
    assert list(itertools.islice(results, 5)) == [0, 2, 4, 6, 8]
    results.close()
    assert next(items) <= 6 + 2 * parallel.PREFETCH_FACTOR


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/pod/app", {"pod/cpu.max": "300000 100000", "pod/app/cpu.max": "max 100000"}, 3),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        (
            "5:memory:/docker/1\n4:cpu,cpuacct:/docker/1",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            4,
        ),
        (None, {}, 64),
    ],
)
def test_the_core_count_follows_cgroup_quotas(tmp_path, monkeypatch, membership, files, expected):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    quotas = parallel.read_cpu_quotas(tmp_path)
    monkeypatch.setattr(parallel, "read_cpu_quotas", lambda: quotas)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    assert parallel.get_core_count() == expected
