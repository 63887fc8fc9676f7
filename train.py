"""The same as `pml train`."""

import sys

from pml_torch.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
