"""The same as `pml propose`."""

import sys

from pml_torch.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["propose", *sys.argv[1:]]))
