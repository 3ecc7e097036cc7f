"""The subcommands' arguments and help texts. Each imports its slow modules only when it runs."""
