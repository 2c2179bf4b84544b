import os
import subprocess
import sys

from maintained import contents, midway, resumed, table
from servers import s3_server

import shardio


def test_a_dataset_on_s3_grows_loses_its_index_and_is_verified(data, tmp_path, program):
    (tmp_path / "server").mkdir()
    (state, rest), scores = midway(data), table(tmp_path, "cut-1,1.5\ncut-2,2.5\n")
    with s3_server(program("weed"), tmp_path / "server") as s3:
        url, system = f"{s3.url}/data", s3.filesystem()

        def run(*words):
            command = [sys.executable, "-c", "import shardio_cli; shardio_cli.main()", *words, "-j", "2"]
            done = subprocess.run(command, env=os.environ | s3.environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr

        for name, content in contents(data).items():
            system.pipe_file(f"{url}/{name}", content)
        run("add", url, "--field", f"snr={scores}")
        shardio.add(url, "samples_seen", lambda batch: batch.audio_lengths, storage_options=s3.options)
        system.rm([f"{url}/shardio.json", f"{url}/index", f"{url}/columns"], recursive=True)
        run("index", url)
        run("verify", url, "--decode")
        assert resumed(url, state, storage_options=s3.options) == rest
        (cut,) = shardio.ShardDataset(url, where=lambda c: c.snr > 2, storage_options=s3.options)
        assert cut.id == "cut-2" and cut["samples_seen"] == len(cut.audio)
