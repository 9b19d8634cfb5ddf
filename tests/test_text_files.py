import pytest
import yaml

from leantts.errors import LeanTTSError
from leantts.text.files import read_settings_text

CONFIG = "log_dir: café\nmodel_params:\n  decoder:\n    type: hifigan\n"


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (f"```yml\n{CONFIG}```\n", "utf-8"),
        (CONFIG.replace(" ", "\u00a0"), "utf-8"),
        (CONFIG.replace("  ", "\t"), "utf-8"),
        (CONFIG.replace("\n", "\r\n"), "cp1252"),
    ],
)
def test_a_pasted_config_reads_as_the_clean_one(tmp_path, content, encoding):
    (tmp_path / "config.yml").write_bytes(content.encode(encoding))
    assert yaml.safe_load(read_settings_text(tmp_path / "config.yml")) == yaml.safe_load(CONFIG)


def test_tabs_among_spaces_are_not_guessed_at(tmp_path):
    (tmp_path / "config.yml").write_text(CONFIG + "\tstyle_dim: 4\n", "utf-8")
    assert "\tstyle_dim" in read_settings_text(tmp_path / "config.yml")


def test_a_checkpoint_given_as_a_config_is_refused_unread(tmp_path):
    (tmp_path / "model.pth").write_bytes(bytes(2**20 + 1))
    with pytest.raises(LeanTTSError, match="larger than 1 MiB"):
        read_settings_text(tmp_path / "model.pth")
