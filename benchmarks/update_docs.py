"""Run the commands that the docs name in their comments, and insert each command's output below it.

python benchmarks/update_docs.py [WORD ...]    only the commands that contain one of the words
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def update_page(page, command):
    print(command, flush=True)
    output = subprocess.check_output([sys.executable, *shlex.split(command)], cwd=ROOT, text=True).strip()
    marker = f"<!-- python {command} -->"
    before, _, rest = page.read_text().partition(marker)
    block = output if output.startswith("|") else f"```\n$ python {command}\n{output}\n```"
    page.write_text(f"{before}{marker}\n{block}\n\n{rest[rest.index('<!-- end -->') :]}")


for page in sorted(ROOT.glob("docs/*.md")):
    for command in re.findall(r"<!-- python (.+) -->", page.read_text()):
        if not sys.argv[1:] or any(word in command for word in sys.argv[1:]):
            update_page(page, command)
