"""Makes format-1-networks. With release 0.1 installed: python -m tests.formats.make_networks FOLDER

The tiny model stands in a Hugging Face cache, so that the index names no folder. Never make it again.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests.models import CROPPED, VISION, image_processor, save
from tests.support import noise_picture, twindex_command, twindex_json

COMMIT = "0" * 40
SNAPSHOT = f"hub/models--example--ijepa/snapshots/{COMMIT}"


def write_pictures(folder, count=12):
    return [noise_picture(folder / f"{number:02}.png", number, side=40) for number in range(count)]


def main(target):
    save(target / SNAPSHOT, "IJepaModel", **VISION)
    image_processor("Bit", **CROPPED).save_pretrained(target / SNAPSHOT)
    (references := target / "hub/models--example--ijepa/refs").mkdir()
    (references / "main").write_text(COMMIT)

    with tempfile.TemporaryDirectory() as name:
        paths, expected = write_pictures(Path(name)), {}
        cache = {"HF_HUB_CACHE": str(target / "hub"), "HF_HUB_OFFLINE": "1"}
        for title, descriptor, variables in (("ijepa", "hf:example/ijepa", cache), ("dinov2", "dinov2", {})):
            index, options = target / f"{title}.twx", {"env": os.environ | variables}
            method = "--descriptor", descriptor, "--metric=cosine", "--hasher=lsh", "--bits=8", "--workers=1"
            twindex_command("index", name, index, *method, **options)
            expected[title] = twindex_json("search", index, paths[0], "--json", **options)[0]["results"]
            shutil.rmtree(index / "hints", ignore_errors=True)
    (target / "expected.json").write_text(json.dumps(expected) + os.linesep)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
