import pytest

from maskmill.pipeline.runners import resources

GB = 2**30
VERSION_2 = "0::/slurm/job_7/step_0/task_0"
VERSION_1 = "5:memory:/slurm/job_7/task_0\n3:cpu,cpuacct:/slurm/job_7/task_0\n2:cpuset:/\n0::/"


@pytest.mark.parametrize(
    ("cgroup", "files", "cores", "memory"),
    [
        ("", {}, 64, 100 * GB),
        (VERSION_2, {"cpu.max": "max 100000", "slurm/memory.max": "max"}, 64, 100 * GB),
        (VERSION_2, {"slurm/job_7/cpu.max": "250000 100000", "slurm/job_7/memory.max": 9 * GB}, 3, 8 * GB),
        (VERSION_2, {"slurm/memory.max": 5 * GB, "slurm/job_7/step_0/memory.high": 3 * GB}, 64, 2 * GB),
        ("0::/", {"cpu.max": "800000 100000", "memory.max": 500 * GB}, 8, 100 * GB),
        (
            VERSION_1,
            {
                "cpu/slurm/job_7/cpu.cfs_quota_us": 400_000,
                "cpu/slurm/job_7/cpu.cfs_period_us": 100_000,
                "cpu/cpu.cfs_quota_us": -1,
                "cpu/cpu.cfs_period_us": 100_000,
                "memory/slurm/job_7/memory.limit_in_bytes": 5 * GB,
                "memory/slurm/job_7/task_0/memory.limit_in_bytes": 2**63 - 4096,
            },
            4,
            4 * GB,
        ),
        # A container sees its own cgroup at the top, though /proc names the host's path.
        ("5:memory:/docker/1f0c", {"memory/memory.limit_in_bytes": 3 * GB}, 64, 2 * GB),
    ],
)
def test_the_tightest_limit_counts(tmp_path, monkeypatch, cgroup, files, cores, memory):
    files = {f"sys/fs/cgroup/{name}": content for name, content in files.items()} | {
        "proc/self/cgroup": cgroup,
        "proc/self/status": f"VmHWM:\t9 kB\nVmRSS:\t{2**20} kB",
        "proc/meminfo": f"MemTotal: {128 * 2**20} kB\nMemAvailable: {100 * 2**20} kB",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(content) + "\n" * bool(content))
    monkeypatch.setattr(resources, "_ROOT", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    monkeypatch.delenv("SLURM_CPUS_ON_NODE", raising=False)
    assert (resources.usable_cores(), resources.usable_memory()) == (cores, memory)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "6")
    assert resources.usable_cores() == min(cores, 6)
