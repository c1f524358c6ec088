"""python -m tsgen is the tsgen command."""

from tsgen.cli import main

main()
