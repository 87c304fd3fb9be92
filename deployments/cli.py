"""The `clickrank` command: the flows and tools, and the two ways to run them unattended."""

from flows.cli import deploy, serve
from flows.cli import main as cli


def main() -> int:
    return cli.main(commands=(*cli.COMMANDS, serve, deploy))


if __name__ == "__main__":
    raise SystemExit(main())
