"""A corpus whose first download goes wrong, from a stand-in for its site."""

import hashlib
import json
import shutil
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
from driving import write
from parlai.core.build_data import DownloadableFile
from parlai.tasks.wizard_of_wikipedia.build import RESOURCES

from kgdg_agents.agents.host import downloads
from kgdg_agents.errors import InputError

FACT = "Tea is a drink."
TURN = {"retrieved_passages": [], "retrieved_topics": []}
GOLD = {"checked_sentence": {"chosen_Tea_0": FACT}, "checked_passage": {"chosen_topic_0": "Tea"}}
DIALOGUE = {
    "chosen_topic": "Tea",
    "chosen_topic_passage": [FACT],
    "dialog": [
        TURN | {"speaker": "0_Apprentice", "text": "What is tea?"},
        TURN | GOLD | {"speaker": "1_Wizard", "text": "It is a drink."},
    ],
}


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        content, fault = self.server.content, self.server.faults.pop(0)
        self.send_response(503 if fault == "busy" else 200)
        if fault == "cut":
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: 99 if fault else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def site(tmp_path, monkeypatch):
    for name in ("valid_random_split.json", "data.json"):
        write(tmp_path / "site" / name, json.dumps([DIALOGUE]))
    content = Path(shutil.make_archive(tmp_path / "all", "gztar", tmp_path / "site")).read_bytes()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("PARLAI_DATAPATH", str(tmp_path / "data"))
    monkeypatch.setattr(DownloadableFile, "download_file", downloads._stock_download)
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        server.content, server.faults = content, []
        server.archive = tmp_path / "data" / "wizard_of_wikipedia" / RESOURCES[0].file_name
        monkeypatch.setattr(RESOURCES[0], "url", f"http://127.0.0.1:{server.server_port}/all.tgz")
        monkeypatch.setattr(RESOURCES[0], "hashcode", hashlib.sha256(content).hexdigest())
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


OUR_TEACHER = ("display_data", "-t", "kgdg:wow", "-dt", "valid")
OUR_AGENT = ("display_model", "-t", "wizard_of_wikipedia", "-m", "kgdg_agents/floor")


@pytest.mark.parametrize("fault", ["cut", "cut with no length", "busy"])
@pytest.mark.parametrize("command", [OUR_TEACHER, OUR_AGENT])
def test_a_second_try_gets_the_corpus(site, parlai, command, fault):
    site.faults = [fault, None]
    with pytest.raises(InputError, match="Run this again"):
        parlai(*command)
    assert not list(site.archive.parent.iterdir())
    assert "What is tea?" in parlai(*command)


def test_a_wrong_archive_is_kept_under_the_name_that_the_log_gives(site, parlai):
    site.faults = [None]
    write(site.archive, "My own copy.")
    said = parlai(*OUR_TEACHER)
    (kept,) = site.archive.parent.glob(f"{site.archive.name}*")
    assert "What is tea?" in said and str(kept) in said and kept.read_text() == "My own copy."


def test_a_right_archive_that_was_put_there_needs_no_site(site, parlai):
    write(site.archive, site.content)
    assert "What is tea?" in parlai(*OUR_TEACHER)
