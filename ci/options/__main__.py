"""The command behind ci/generate-options."""

import sys
from pathlib import Path

from options.declaration import BadDeclaration
from options.files import generated_files

ROOT = Path(__file__).resolve().parents[2]

if __name__ == "__main__":
    try:
        files = generated_files(ROOT)
    except BadDeclaration as error:
        sys.exit(f"reference/config/options.toml: {error}")
    for path, text in files.items():
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            path.write_text(text, encoding="utf-8")
            print(f"wrote {path.relative_to(ROOT)}")
