"""The `clickrank` command: the flows and tools, and the two ways to run them unattended."""

from deployments import deploy, serve
from flows import cli


def main() -> int:
    return cli.main(commands=(*cli.COMMANDS, serve, deploy))


if __name__ == "__main__":
    raise SystemExit(main())
