"""`python -m eigenlens` is the `eigenlens` command."""

from .cli import main

if __name__ == "__main__":
    main()
