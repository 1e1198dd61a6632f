"""The package's version, which must also be known where it runs from source."""

VERSION = "0.1.0"
