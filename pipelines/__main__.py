"""`python -m pipelines` is the `datatrove` command."""

from pipelines._cli.datatrove import main

if __name__ == "__main__":
    main()
