"""`python -m cod_jax` is the `cod` command."""

import sys

from cod_jax.cli import main

if __name__ == "__main__":
    sys.exit(main())
