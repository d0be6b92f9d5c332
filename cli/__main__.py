"""For launchers that take a module: accelerate launch --module invdiff_cli fit ..."""

from .main import main

main()
