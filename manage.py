#!/usr/bin/env python
from skillops.cli import main

if __name__ == "__main__":
    main()
