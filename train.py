"""`python train.py ARGS` is `onlineco train ARGS`."""

import sys

from onlineco.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
