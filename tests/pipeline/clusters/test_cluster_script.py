"""What the Flink script does without a cluster."""

from support.flink import cluster_script


def test_a_missing_java_is_named(tmp_path):
    started = cluster_script("start", tmp_path / "cluster", {"PATH": str(tmp_path)})
    assert (started.returncode, started.stdout) == (1, "")
    assert started.stderr.startswith("java is not on the PATH")


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/mine.log").write_text("kept")
    assert "holds other files" in cluster_script("start", tmp_path).stderr
    assert (tmp_path / "logs/mine.log").read_text() == "kept"


def test_without_a_cluster_there_are_no_options_and_stop_does_nothing(tmp_path):
    assert cluster_script("stop", tmp_path).returncode == 0
    assert "no cluster is running" in cluster_script("options", tmp_path).stderr
