import math
import shutil

import pytest

from retinue import ConfigurationError
from retinue.quality.sandbox import Bubblewrap, Command, SandboxLimits


@pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
@pytest.mark.parametrize("form", [str, lambda path: path, lambda path: [path]])
async def test_one_readable_path_shows_that_path_alone(tmp_path, form):
    for name in ("shown", "hidden"):
        (tmp_path / name).write_text(name)
    sandbox = Bubblewrap(readable=form(tmp_path / "shown"))
    completed = await sandbox.run(["cat", str(tmp_path / "shown"), str(tmp_path / "hidden")])
    assert completed.text == "shown"


@pytest.mark.parametrize(
    "options", [{"words": "ls -l"}, {"words": ["ls"], "hosts": "*.example.com"}]
)
def test_a_command_is_not_read_letter_by_letter(options):
    with pytest.raises(ConfigurationError, match="list"):
        Command(**options)


@pytest.mark.parametrize(
    "limit", [{"memory": 0}, {"processes": -1}, {"seconds": math.nan}, {"memory": 2e9}]
)
def test_a_limit_that_a_backend_would_drop_or_fail_on_is_refused(limit):
    with pytest.raises(ConfigurationError, match=next(iter(limit))):
        SandboxLimits(**limit)
