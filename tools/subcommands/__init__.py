"""The subcommands, in one file for each use: flags in, one result out, and an exit code."""
