import json
from dataclasses import dataclass

import pytest

from defrag.cli.main import main


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def defrag(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, where no cluster is to be found."""
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(name, raising=False)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["defrag", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return Result(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def save(tmp_path):
    def write(content, name="cluster.json"):
        if isinstance(content, list):
            content = json.dumps({"apiVersion": "v1", "items": content, "kind": "List"})
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write
